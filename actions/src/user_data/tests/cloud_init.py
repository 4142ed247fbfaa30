"""Runs inside a guest's root. Reads texts as a JSON list, and prints what cloud-init makes of each."""

import argparse
import contextlib
import importlib
import io
import json
import logging
import sys

import yaml
from cloudinit import templater
from cloudinit.config import schema


def passes_schema(text):
    """Whether `cloud-init schema -c FILE` calls it valid, and names nothing as deprecated."""
    with open("/tmp/user-data", "w", encoding="utf-8") as file:
        file.write(text)
    arguments = schema.get_parser(argparse.ArgumentParser()).parse_args(["-c", "/tmp/user-data"])
    said = io.StringIO()
    try:
        with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
            schema.handle_schema_args("schema", arguments)
    except SystemExit:
        return False
    return "Valid schema" in said.getvalue() and "deprecat" not in said.getvalue().lower()


def succeeds(work):
    def judge(text):
        try:
            work(text)
        except Exception:
            return False
        return True

    return judge


def as_json(value):
    """A mapping becomes its pairs, so that their order and the types of its keys show."""
    if isinstance(value, dict):
        return {"pairs": [[as_json(key), as_json(item)] for key, item in value.items()]}
    if isinstance(value, list):
        return [as_json(item) for item in value]
    return value if isinstance(value, (str, int)) else [repr(value)]


def render(text):
    v1 = {"instance_id": "i-1", "region": "north", "distro": "debian", "public_ssh_keys": ["a", "b"]}
    templater.render_string(text, {"v1": v1, "ds": {"meta_data": {"hostname": "web"}}, **v1})


def module_examples(name):
    return importlib.import_module(f"cloudinit.config.{name}").meta.get("examples", [])


logging.disable()
questions = {
    "schema": passes_schema,
    "yaml": succeeds(yaml.safe_load),
    "load": lambda text: as_json(yaml.safe_load(text)),
    "jinja": succeeds(render),
    "examples": module_examples,
}
json.dump([questions[sys.argv[1]](text) for text in json.load(sys.stdin)], sys.stdout)
