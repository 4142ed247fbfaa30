"""Requests per rebuild, and how late its end is seen, both counted from the simulator's ledger."""

import statistics
import sys
from concurrent.futures import ThreadPoolExecutor

from hcloud import Client
from hcloud.images import Image
from hcloud.servers import Server
from lab import BINARY, TOOLS, USER_DATA, Daemon, Lab, Row

CHANGE = {
    "hetzner": ["server_rebuild", "--selector", "fleet=bench", "--image", "debian-12"],
    "latitude": ["server_reinstall", "--selector", "bench", "--operating-system", "debian_12"],
    "vultr": ["server_rebuild", "--selector", "bench"],
}


def verdict(lab: Lab, servers: int) -> str:
    summary, wipes = lab.sim.call("GET", "/_sim/summary"), lab.wipes()
    if len(wipes) != servers or len(summary["wipes"]) != servers:
        raise RuntimeError(f"{len(wipes)} wipes of {servers} servers")
    lags = [wipe["end_shown"]["elapsed"] - wipe["ended"]["elapsed"] for wipe in wipes]
    requests, limited = summary["requests"], summary["rate_limited"]
    return (
        f"{requests} requests ({requests / servers:.1f} each), {limited} refused with 429; "
        f"end seen after {statistics.mean(lags):.2f} s (worst {max(lags):.2f} s)"
    )


def name(client: str, servers: int, seconds: float) -> str:
    return f"{client}: {servers} at once, {seconds:.0f} s action"


def vendor_cli(servers: int, seconds: float) -> list[Row]:
    with Lab() as lab:
        rebuild = [str(TOOLS / "bin/hcloud"), "server", "rebuild", "--image", "debian-12"]
        for process in [lab.start([*rebuild, server], "hcloud") for server in lab.fleet(servers, seconds)]:
            process.wait()
        return [(name("hcloud CLI", servers, seconds), verdict(lab, servers))]


def vendor_sdk(servers: int, seconds: float) -> list[Row]:
    with Lab() as lab:

        def rebuild(server: str) -> None:
            client = Client(lab.env["HCLOUD_TOKEN"], api_endpoint=lab.env["HCLOUD_ENDPOINT"])
            client.servers.rebuild(Server(int(server)), Image(name="debian-12")).action.wait_until_finished()

        with ThreadPoolExecutor(servers) as threads:
            list(threads.map(rebuild, lab.fleet(servers, seconds)))
        return [(name("hcloud SDK", servers, seconds), verdict(lab, servers))]


def one_rebuild(seconds: float) -> list[Row]:
    with Lab() as lab:
        [server] = lab.fleet(1, seconds)
        lab.sim.call("PATCH", "/_sim/options", {"progress": "uneven"})
        target = ["--account", "hetzner", "--server-id", server, "--image", "debian-12"]
        lab.run([BINARY, "run", "server_rebuild", *target, "--user-data", USER_DATA, "--yes"])
        return [(name("rekindle", 1, seconds), verdict(lab, 1))]


def rollout(cloud: str, servers: int, batch: int, seconds: float = 10) -> list[Row]:
    with Lab() as lab:
        lab.fleet(servers, seconds, cloud)
        pace = ["--account", cloud, "--canary", "0", "--batch", str(batch), "--user-data", USER_DATA, "--yes"]
        # Started through a fresh process, so that its figures for children are this command's alone.
        report = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); "
        report += "u = r.getrusage(r.RUSAGE_CHILDREN); print(u.ru_utime + u.ru_stime, u.ru_maxrss / 1024)"
        took = lab.run([sys.executable, "-c", report, BINARY, "rollout", *CHANGE[cloud], *pace])
        cpu, memory = map(float, lab.log("command").split()[-2:])
        spent = f"{took:.0f} s, {1000 * cpu / servers:.1f} ms of CPU a server, peak {memory:.0f} MiB"
        return [(f"rekindle on {cloud}: {servers}, {batch} at a time", f"{verdict(lab, servers)}; {spent}")]


def rollout_on_jetstream(daemons: int, servers: int, batch: int) -> list[Row]:
    with Lab() as lab:
        lab.fleet(servers, 10)
        urls = ",".join(f"nats://127.0.0.1:{port}" for port in lab.nats(daemons))
        config = f'[store]\nkind = "jetstream"\n[nats]\nurl = "{urls}"\n'
        config += f'[pools.bench]\nselector = "fleet=bench"\nmax_unavailable = {batch}\n'
        first, *_ = [Daemon(lab, config) for _ in range(daemons)]
        lab.env |= first.client_env()
        pace = ["--canary", "0", "--batch", str(batch), "--user-data", USER_DATA, "--yes"]
        took = lab.run([BINARY, "rollout", *CHANGE["hetzner"], *pace])
        label = f"rekindle on JetStream x{daemons}: {servers}, {batch} at a time"
        return [(label, f"{verdict(lab, servers)}; {took:.0f} s")]
