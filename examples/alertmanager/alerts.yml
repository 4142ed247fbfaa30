groups:
  - name: repair
    rules:
      - alert: RootFilesystemReadOnly
        # The join adds the host name, which is the server's name at the cloud.
        expr: (node_filesystem_readonly{mountpoint="/"} == 1) * on (instance) group_left (nodename) node_uname_info
        for: 10m
        # A server sends no metrics while it restarts, which would count as a cure.
        keep_firing_for: 5m
        labels:
          repair: rebuild
        annotations:
          summary: The root file system of {{ $labels.nodename }} is read-only
