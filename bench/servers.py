"""What a rollout with user data of its own for each server takes, at the largest size that is promised."""

from lab import BINARY, Daemon, Lab, Row, memory_mib

SERVERS = 2000
SIZE = 32 * 1024
BATCH = 200


def user_data(server: str) -> str:
    head = "#cloud-config\nruncmd:\n"
    line = f"  - echo a line of the user data of server {server}\n"
    return (head + line * ((SIZE - len(head)) // len(line))).ljust(SIZE, "\n")


def own_user_data(store: str) -> list[Row]:
    with Lab() as lab:
        servers = lab.fleet(SERVERS, 1, limited=False)
        (lab.dir / "nodes").mkdir()
        for server in servers:
            (lab.dir / "nodes" / f"{server}.yaml").write_text(user_data(server))
        config = f'[pools.bench]\nselector = "fleet=bench"\nmax_unavailable = {BATCH}\n'
        if store == "jetstream":
            config += f'[store]\nkind = "jetstream"\n[nats]\nurl = "nats://127.0.0.1:{lab.nats(1)[0]}"\n'
        daemon = Daemon(lab, config)
        lab.env |= daemon.client_env()
        choice = ["--pool", "bench", "--user-data-dir", "nodes", "--batch", str(BATCH), "--yes"]
        checks = lab.run([BINARY, "rollout", "server_rebuild", *choice, "--dry-run"])
        took = lab.run([BINARY, "rollout", "server_rebuild", *choice])
        received = sorted((wipe["server_id"], wipe["user_data"]) for wipe in lab.wipes())
        if received != sorted((server, user_data(server)) for server in servers):
            raise RuntimeError("not every server was wiped once, with its own user data")
        peak = memory_mib(daemon.process.pid, "VmHWM")
        figures = f"dry run {checks:.0f} s, rollout {took:.0f} s, the daemon's peak {peak:.0f} MiB"
        return [(f"{SERVERS} servers of 32 KiB each, through a daemon on {store}", figures)]
