apiVersion: 1
providers:
  - name: elasticpy
    type: file
    options:
      path: /etc/grafana/dashboards
