"""What a page of the history takes with each filter, in a store that an earlier release filled."""

import base64
import hashlib
import json
import sqlite3
import statistics
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from lab import BINARY, Daemon, Lab, Row, memory_mib, until
from speed import is_idle, seconds

SERVERS = 1000
POOLS = 10
USERS = 7
END_OF_TIME = 9_999_999_999_999_999
Filters = dict[str, str]
FULL_PAGE: list[Filters] = [
    {},
    {"wipes": "true"},
    {"by": "user-3", "since": "7d"},
    {"pool": "pool-1", "state": "failed"},
]
# In the last two, each filter alone matches many runs.
NOTHING: list[Filters] = [
    {"state": "cancelled"},
    {"server": "absent"},
    {"by": "nobody"},
    {"pool": "pool-1", "wipes": "true"},
    {"server": "node-1", "pool": "pool-2", "since": "30d"},
]


def documents(wipe: str, runs: int) -> Iterator[tuple[str, object]]:
    """Copies of a run, one every 10 s. Every other one wiped. Their summaries say neither that nor who started them."""
    now = datetime.now(UTC)
    for n in range(runs):
        run, created = json.loads(wipe), now - timedelta(seconds=10 * n)
        run_id, server, pool = f"{n:020x}", n % SERVERS, f"pool-{n % POOLS}"
        fields = run["doc"]["run"]
        fields["id"] = run_id
        fields["order"] |= {"created_at": created.isoformat(), "trigger": {"kind": "cli", "by": f"user-{n % USERS}"}}
        if n % 2:
            fields["journal"]["steps"] = [step for step in fields["journal"]["steps"] if "intent" not in step]
        summary = {
            "id": run_id,
            "action": "server_rebuild",
            "state": "succeeded" if n % 3 else "failed",
            "trigger": "cli",
            "server": [str(server), f"node-{server}"],
            "pool": pool,
        }
        position = END_OF_TIME - round(created.timestamp() * 1e6)
        yield f"run.{run_id}", run
        yield f"history.{position:016}.{run_id}", {"format": 1, "doc": summary}


def write_backup(path: Path, entries: Iterable[tuple[str, object]]) -> None:
    digest = hashlib.sha256()
    with path.open("w") as file:
        print(json.dumps({"rekindle_backup": 1}), file=file)
        for key, document in entries:
            value = base64.b64encode(json.dumps(document).encode()).decode()
            digest.update(f"{key} {value}\n".encode())
            print(json.dumps({"key": key, "base64": value}), file=file)
        print(json.dumps({"sha256": digest.hexdigest()}), file=file)


def database(lab: Lab) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(Path(lab.env["REKINDLE_STATE_DIR"]) / "rekindle.db"))


def fill(lab: Lab, config: str, runs: int) -> None:
    [server] = lab.fleet(1, 0, limited=False)
    lab.env["REKINDLE_STATE_DIR"] = str(lab.dir / "sample")
    lab.run([BINARY, "run", "server_rebuild", "--account", "hetzner", "--server-id", server, "--yes"])
    with database(lab) as sample:
        [(wipe,)] = sample.execute("SELECT CAST(value AS TEXT) FROM entries WHERE key LIKE 'run.%'")
    write_backup(lab.dir / "backup", documents(wipe, runs))
    lab.env["REKINDLE_STATE_DIR"] = str(lab.dir / "state")
    (lab.dir / "import.toml").write_text(config)
    lab.run([BINARY, "--config", "import.toml", "store", "import", "backup"])


def drop_index(lab: Lab) -> None:
    with database(lab) as store:
        parts = "SELECT type, name FROM sqlite_master WHERE name LIKE 'history%' AND type != 'index' ORDER BY type DESC"
        store.executescript("".join(f"DROP {kind} {name};" for kind, name in store.execute(parts)))


def command(lab: Lab, filters: Filters) -> float:
    flags = (f"--{name}" if name == "wipes" else f"--{name}={value}" for name, value in filters.items())
    return lab.run([BINARY, "runs", "list", "--json", *flags])


def request(daemon: Daemon, filters: Filters) -> float:
    return seconds(daemon, f"/v1/runs?{urlencode(filters)}")


def slowest(measure: partial[float]) -> str:
    full, nothing = (
        1000 * max(statistics.median(measure(filters) for _ in range(9)) for filters in cases)
        for cases in (FULL_PAGE, NOTHING)
    )
    return f"a full page {full:.1f} ms; a filter that matches nothing {nothing:.1f} ms"


def filters(store: str, runs: int) -> list[Row]:
    with Lab() as lab:
        config, rows = f'[store]\nkind = "{store}"\n', []
        if store == "jetstream":
            config += f'[nats]\nurl = "nats://127.0.0.1:{lab.nats(1)[0]}"\n'
        fill(lab, config, runs)
        if store == "sqlite":
            drop_index(lab)
            once = f"index {command(lab, {}):.1f} s, first `--by` {command(lab, {'by': 'nobody'}):.1f} s"
            rows.append((f"`runs list`, sqlite: {runs:,} runs", f"{slowest(partial(command, lab))}; once: {once}"))

        began = time.perf_counter()
        daemon = Daemon(lab, config)
        until(lambda: request(daemon, {"by": "nobody"}), "the first search", 900)
        first = time.perf_counter() - began
        until(lambda: is_idle([daemon]), "an idle daemon")
        for cases, size in ((FULL_PAGE, 50), (NOTHING, 0)):
            if any(len(daemon.call("GET", f"/v1/runs?{urlencode(case)}")["runs"]) != size for case in cases):
                raise RuntimeError(f"one of {cases} does not give {size} runs")

        # The summaries are complete by now, so this is what every later start takes.
        daemon.process.kill()
        began = time.perf_counter()
        daemon = Daemon(lab, config)
        request(daemon, {"by": "nobody"})
        starts = f"start to first search {first:.1f} s, after a restart {time.perf_counter() - began:.1f} s"
        figures = f"{slowest(partial(request, daemon))}; {starts}; {memory_mib(daemon.process.pid):.0f} MiB"
        return [*rows, (f"GET /v1/runs, {store}: {runs:,} runs", figures)]
