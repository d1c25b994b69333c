# For the stack of `habitus up`, or of Compose: prometheus --config.file=deploy/monitoring/prometheus.yaml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: habitus-api
    static_configs:
      - targets: ["127.0.0.1:4104"]
