"""What `terraform apply -invoke` takes beyond the cloud's own action."""

import statistics

from lab import BINARY, TOOLS, USER_DATA, Lab, Row

ROUNDS = 9
ACTION_SECONDS = 2


def provider() -> list[Row]:
    with Lab() as lab:
        [server] = lab.fleet(1, ACTION_SECONDS)
        (lab.dir / "user-data").write_text(USER_DATA)
        (lab.dir / "main.tf").write_text(f"""
            terraform {{
              required_providers {{
                rekindle = {{ source = "rekindle/rekindle" }}
              }}
            }}
            action "rekindle_server_rebuild" "it" {{
              config {{
                account   = "hetzner"
                server_id = "{server}"
                user_data = file("user-data")
              }}
            }}
        """)
        terraform = TOOLS / "bin/terraform"
        lab.run([BINARY, "terraform", "install", "--dir", "mirror"])
        lab.run([terraform, "init", "-plugin-dir=mirror"])
        idle, beyond = [], []
        for _ in range(ROUNDS):
            idle.append(lab.run([terraform, "apply", "-auto-approve"]))
            took = lab.run([terraform, "apply", "-auto-approve", "-invoke=action.rekindle_server_rebuild.it"])
            wipe = lab.wipes()[-1]
            beyond.append(took - (wipe["ended"]["elapsed"] - wipe["started"]["elapsed"]))
        no_op, invoke = statistics.median(idle), statistics.median(beyond)
        figures = (
            f"{1000 * invoke:.0f} ms, against {1000 * no_op:.0f} ms for a no-op apply ({invoke / no_op:.2f} times)"
        )
        return [("`terraform apply -invoke` beyond the action", figures)]
