global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: adloom  # one target covers every replica
    authorization: {credentials_file: /run/secrets/api-key}
    static_configs:
      - targets: ["serving:8000"]
