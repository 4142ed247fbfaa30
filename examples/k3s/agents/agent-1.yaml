#cloud-config
packages: [curl]
write_files:
  - path: /etc/rancher/k3s/config.yaml
    permissions: "0600"
    content: |
      server: https://10.0.0.100:6443
      token: {{ rekindle.secret.K3S_AGENT_TOKEN | json }}
      node-name: {{ rekindle.server.name | json }}
      node-ip: {{ rekindle.server.private_ip | json }}
      node-label: [workload=web]
runcmd:
  - set -e
  - curl -fsSL https://get.k3s.io -o /root/install-k3s.sh
  - INSTALL_K3S_VERSION=v1.34.1+k3s1 INSTALL_K3S_SKIP_START=true sh /root/install-k3s.sh agent
  # k3s cannot join until the ready hook has removed the old node, so cloud-init must not wait for it.
  - systemctl start --no-block k3s-agent
