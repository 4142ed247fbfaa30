#cloud-config
package_update: true
packages: [curl, git]
users:
  - default
  - name: runner
    shell: /bin/bash
write_files:
  - path: /run/runner-token
    permissions: "0600"
    content: {{ rekindle.secret.registration_token | json }}
  - path: /usr/local/sbin/install-runner
    permissions: "0755"
    content: |
      #!/bin/sh
      set -eu
      url=https://github.com/example-org
      version=2.338.0
      cd /home/runner
      curl -fsSL -o /tmp/runner.tar.gz \
        "https://github.com/actions/runner/releases/download/v$version/actions-runner-linux-x64-$version.tar.gz"
      runuser -u runner -- tar -xzf /tmp/runner.tar.gz
      ./bin/installdependencies.sh
      ACTIONS_RUNNER_INPUT_TOKEN=$(cat /run/runner-token) \
        runuser -u runner -- ./config.sh --unattended --url "$url" --name "$1"
      rm /run/runner-token
      ./svc.sh install runner
      ./svc.sh start
runcmd:
  - [/usr/local/sbin/install-runner, {{ rekindle.server.name | json }}]
