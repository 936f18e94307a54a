apiVersion: 1
providers:
  - {name: adloom, type: file, options: {path: /etc/grafana/dashboards}}
