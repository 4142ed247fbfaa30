#cloud-config
package_update: true
packages:
  - prometheus-node-exporter
