"""Rebuilds a server with Hetzner's SDK. Arguments: server name, image name, user data."""

import json
import os
import sys

from hcloud import Client

name, image_name, user_data = sys.argv[1:]
client = Client(token=os.environ["HCLOUD_TOKEN"], api_endpoint=os.environ["HCLOUD_ENDPOINT"], poll_interval=0.25)

server = client.servers.get_by_name(name)
image = client.images.get_by_name_and_architecture(image_name, server.server_type.architecture)
rebuilt = server.rebuild(image, user_data=user_data)
rebuilt.action.wait_until_finished()
server.reload()

seen = {
    "id": server.id,
    "image": server.image.name,
    "status": server.status,
    "root_password": rebuilt.root_password,
    "web": len(client.servers.get_all(label_selector="role=web")),
}
print(json.dumps(seen))
