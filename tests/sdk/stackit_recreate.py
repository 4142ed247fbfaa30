"""Recreates a server around its NICs and data volumes with STACKIT's SDK. Arguments: name, image name, user data."""

import base64
import json
import os
import sys
import time

from stackit.core.configuration import Configuration
from stackit.iaas import models
from stackit.iaas.api.default_api import DefaultApi

name, image_name, user_data = sys.argv[1:]
api = DefaultApi(Configuration(custom_endpoint=os.environ["STACKIT_IAAS_ENDPOINT"]))
scope = (os.environ["STACKIT_PROJECT_ID"], os.environ["STACKIT_REGION"])


def wait_until(condition):
    while not condition():
        time.sleep(0.1)


[old] = [server for server in api.list_servers(*scope, details=True).items if server.name == name]
[image] = [image for image in api.list_images(*scope).items if image.name == image_name]
volumes = [volume for volume in old.volumes if str(volume) != str(old.boot_volume.id)]
nics = [nic.nic_id for nic in old.nics]

for attachment in api.list_attached_volumes(*scope, old.id).items:
    keep = models.UpdateAttachedVolumePayload(deleteOnTermination=False)
    api.update_attached_volume(*scope, old.id, attachment.volume_id, keep)
api.stop_server(*scope, old.id)
wait_until(lambda: api.get_server(*scope, old.id).status == "INACTIVE")
api.delete_server(*scope, old.id)
wait_until(lambda: all(api.get_volume(*scope, volume).status == "AVAILABLE" for volume in volumes))
wait_until(lambda: all(api.get_project_nic(*scope, nic).device is None for nic in nics))

payload = models.CreateServerPayload(
    name=old.name,
    machineType=old.machine_type,
    availabilityZone=old.availability_zone,
    bootVolume=models.BootVolume(size=40, source=models.BootVolumeSource(type="image", id=image.id)),
    networking=models.CreateServerPayloadAllOfNetworking(models.CreateServerNetworkingWithNics(nicIds=nics)),
    volumes=volumes,
    userData=base64.b64encode(user_data.encode()).decode(),
    configDrive=True,
)
new_id = api.create_server(*scope, payload).id
wait_until(lambda: api.get_server(*scope, new_id).status == "ACTIVE")
new = api.get_server(*scope, new_id, details=True)
print(json.dumps({"id": str(new.id), "config_drive": new.config_drive, "public_ip": new.nics[0].public_ip}))
