#cloud-config
package_update: true
package_upgrade: true
packages:
  - docker.io
  - git
users:
  - default
  - name: runner
    shell: /bin/bash
