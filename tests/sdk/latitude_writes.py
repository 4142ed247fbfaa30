"""Checks ledger entries against the request models of Latitude.sh's SDK. Argument: a JSON file of entries."""

import json
import sys

from latitudesh_python_sdk import models

MODELS = {
    "reinstall": models.CreateServerReinstallServersRequestBody,
    "actions": models.CreateServerActionServersRequestBody,
    "user_data": models.PostUserDataUserDataRequestBody,
}

with open(sys.argv[1], encoding="utf-8") as file:
    writes = json.load(file)

for write in writes:
    model = MODELS[write["path"].rsplit("/", 1)[1]]
    # The models drop a field that they do not know, so a round trip shows it.
    understood = model.model_validate(write["body"]).model_dump(mode="json", by_alias=True)
    if understood != write["body"]:
        sys.exit(f"{write['path']}: sent {write['body']}, but the SDK knows only {understood}")
