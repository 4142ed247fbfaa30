"""ansible-rulebook, given the same job: a webhook, a rule, and a playbook that sends the rebuild."""

import json
import os
import socket
import time

from lab import TOOLS, Api, Lab, Row, free_port, memory_mib, until
from speed import PIPELINE, event, event_to_post, post_all

EVENTS = 5
NOISE = 10_000


def rulebook() -> list[Row]:
    with Lab() as lab:
        servers, hook = lab.fleet(EVENTS + 1, 1, limited=False), Api(free_port())
        rebuild = {
            "url": lab.env["HCLOUD_ENDPOINT"] + "/servers/{{ ansible_eda.event.payload.id }}/actions/rebuild",
            "method": "POST",
            "headers": {"Authorization": f"Bearer {lab.env['HCLOUD_TOKEN']}"},
            "body_format": "json",
            "body": {"image": "debian-12"},
            "status_code": 201,
        }
        rule = {
            "name": "sick node",
            "condition": 'event.payload.severity == "critical"',
            "action": {"run_playbook": {"name": "play.yml"}},
        }
        source = {"eda.builtin.webhook": {"host": "127.0.0.1", "port": hook.port}}
        host = {"ansible_connection": "local", "ansible_python_interpreter": str(TOOLS / "peers/bin/python")}
        files = {
            "play.yml": [{"hosts": "localhost", "gather_facts": False, "tasks": [{"ansible.builtin.uri": rebuild}]}],
            "rules.yml": [{"name": "bench", "hosts": "localhost", "sources": [source], "rules": [rule]}],
            "hosts.yml": {"all": {"hosts": {"localhost": host}}},
        }
        for name, content in files.items():
            (lab.dir / name).write_text(json.dumps(content))
        path = {"PATH": f"{TOOLS}/peers/bin{os.pathsep}{lab.env['PATH']}"}
        process = lab.start([TOOLS / "peers/bin/ansible-rulebook", "-r", "rules.yml", "-i", "hosts.yml"], "eda", path)
        until(lambda: lab.enter_context(socket.create_connection(("127.0.0.1", hook.port))), "ansible-rulebook", 90)
        time.sleep(2)
        idle = memory_mib(process.pid)

        def send_alone(server: str) -> None:
            hook.call("POST", "/endpoint", event(server))
            # Playbooks run one after another, so the next event must not queue behind this one.
            time.sleep(3)

        delay = event_to_post(lab, servers[:EVENTS], send_alone)
        began = time.perf_counter()
        post_all([hook], "/endpoint", [event("1", "info")] * NOISE, 200, PIPELINE)
        # The matching event comes last, so its wipe shows that all before it were read.
        hook.call("POST", "/endpoint", event(servers[-1]))
        lab.await_wipe(servers[-1])
        filtered = NOISE / (time.perf_counter() - began - delay / 1000)
        return [
            ("ansible-rulebook: idle memory", f"{idle:.0f} MiB"),
            ("ansible-rulebook: event to POST", f"webhook {delay:.0f} ms"),
            ("ansible-rulebook: events filtered", f"webhook {filtered:,.0f}/s"),
        ]
