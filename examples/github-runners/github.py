#!/usr/bin/env python3
"""The pool's four hooks. Each acts on the runner that has the server's name."""

import itertools
import json
import os
import sys
from http import HTTPStatus
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen

NOT_NOW = 75
PAGE_SIZE = 100


def setting(name: str) -> str:
    value = os.environ.get(name, "").strip()
    # Checked here, because urllib would print a token that does not fit into a header.
    if not value or not value.isascii() or not value.isprintable():
        sys.exit(f"set {name} to one line of ASCII where rekindle runs, and list it in the pool's hook_env")
    return value


def call(method: str, path: str) -> Any:
    url = f"{setting('GITHUB_API_URL').rstrip('/')}/{quote(setting('GITHUB_SCOPE'))}/actions/runners{path}"
    headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
    request = Request(url, method=method, headers=headers)
    request.add_unredirected_header("Authorization", f"Bearer {setting('GITHUB_TOKEN')}")
    with urlopen(request, timeout=30) as reply:
        return json.loads(reply.read() or "null")


def find(name: str) -> dict[str, Any] | None:
    """Compares names and turns pages itself, because older GitHub Enterprise Servers have no filter by name."""
    pages = itertools.count(1)
    while True:
        query = urlencode({"name": name, "per_page": PAGE_SIZE, "page": next(pages)}, quote_via=quote)
        runners: list[dict[str, Any]] = call("GET", f"?{query}")["runners"]
        found = next((runner for runner in runners if runner["name"] == name), None)
        if found or len(runners) < PAGE_SIZE:
            return found


def remove(name: str) -> None:
    """`before`. An idle runner may get a job at any moment. A removed one cannot, and GitHub removes no busy one."""
    runner = find(name)
    if runner is None or (not runner["busy"] and delete(runner["id"])):
        return
    print(f"{name} is running a job", file=sys.stderr)
    sys.exit(NOT_NOW)


def delete(runner_id: int) -> bool:
    try:
        call("DELETE", f"/{runner_id}")
    except HTTPError as error:
        if error.code == HTTPStatus.UNPROCESSABLE_ENTITY:
            return False
        raise
    return True


def token(_name: str) -> None:
    """`secrets`."""
    print(json.dumps({"registration_token": call("POST", "/registration-token")["token"]}))


def online(name: str) -> None:
    """`ready`. The old runner was removed before the wipe, so one of this name is the new one."""
    runner = find(name)
    if runner is None or runner["status"] != "online":
        sys.exit(f"{name} is not online")


def registered(name: str) -> None:
    """`after`. Nothing here can undo a removal. Failing keeps the server's slot, so that the loss cannot spread."""
    if find(name) is None:
        sys.exit(f"{name} is not registered, and takes no jobs until it is rebuilt")


def main() -> None:
    hooks = {hook.__name__: hook for hook in (remove, token, online, registered)}
    if len(sys.argv) != 2 or sys.argv[1] not in hooks:
        sys.exit(f"usage: github.py {'|'.join(hooks)}")
    try:
        hooks[sys.argv[1]](os.environ["REKINDLE_SERVER_NAME"])
    except HTTPError as error:
        sys.exit(f"GitHub answered {error.code} for {error.url}: {error.read(300).decode(errors='replace')}")
    except OSError as error:
        sys.exit(f"cannot reach GITHUB_API_URL: {error}")


if __name__ == "__main__":
    main()
