"""Reinstalls a server with Latitude.sh's SDK. Arguments: hostname, operating system, user data."""

import base64
import json
import os
import sys
import time

from latitudesh_python_sdk import Latitudesh

hostname, slug, user_data = sys.argv[1:]
# The SDK sends this value as the whole Authorization header.
bearer = "Bearer " + os.environ["LATITUDESH_AUTH_TOKEN"]
sdk = Latitudesh(bearer=bearer, server_url=os.environ["LATITUDESH_ENDPOINT"])

[server] = sdk.servers.list(filter_hostname=hostname).result.data
[system] = [each for each in sdk.operating_systems.list().result.data if each.attributes.slug == slug]
assert server.attributes.plan.name in system.attributes.provisionable_on
before = sdk.servers.get_deploy_config(server_id=server.id).data.attributes

content = base64.b64encode(user_data.encode()).decode()
stored = sdk.user_data.post_user_data(
    data={"type": "user_data", "attributes": {"description": "new", "content": content}}
)
attributes = {"operating_system": slug, "user_data": stored.data.id, "raid": before.raid, "ssh_keys": before.ssh_keys}
sdk.servers.reinstall(server_id=server.id, data={"type": "reinstalls", "attributes": attributes})

while (now := sdk.servers.get(server_id=server.id).data.attributes).operating_system.slug != slug:
    time.sleep(0.1)
after = sdk.servers.get_deploy_config(server_id=server.id).data.attributes
print(json.dumps({"id": server.id, "status": now.status, "raid": after.raid, "ssh_keys": after.ssh_keys}))
