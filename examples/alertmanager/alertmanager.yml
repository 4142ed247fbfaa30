route:
  receiver: people
  routes:
    - matchers: ['repair="rebuild"']
      receiver: rekindle
      group_by: [alertname, nodename]
      group_wait: 1s
      group_interval: 30s
      repeat_interval: 15m
      continue: true
    - receiver: people

receivers:
  - name: people # Your pager goes here.
  - name: rekindle
    webhook_configs:
      - url: http://127.0.0.1:7420/hooks/broken-disk
        send_resolved: true
        http_config:
          authorization:
            credentials_file: alertmanager.token
