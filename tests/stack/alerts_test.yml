# For `promtool test rules`: each rule fires on the series that it is for, and none fires on a healthy model.
rule_files: [../../infra/deploy/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="adloom"}', values: 0x20}
      - {series: 'adloom_replicas{model="bad"}', values: 0x20}
      - {series: 'adloom_replicas{model="good"}', values: 2x20}
      - {series: 'adloom_requests_total{model="bad",status="200"}', values: 0+90x20}
      - {series: 'adloom_requests_total{model="bad",status="503"}', values: 0+10x20}
      - {series: 'adloom_requests_total{model="good",status="200"}', values: 0+90x20}
      - {series: 'adloom_requests_total{model="good",status="422"}', values: 0+10x20}
      - {series: 'adloom_request_seconds_bucket{model="bad",le="0.1"}', values: 0+100x20}
      - {series: 'adloom_request_seconds_bucket{model="bad",le="+Inf"}', values: 0+100x20}
      - {series: 'adloom_request_seconds_bucket{model="good",le="0.005"}', values: 0+100x20}
      - {series: 'adloom_request_seconds_bucket{model="good",le="+Inf"}', values: 0+100x20}
      - {series: 'adloom_saturated_requests_total{model="bad"}', values: 0+64x20}
      - {series: 'adloom_saturated_requests_total{model="good"}', values: 64x20}
      - {series: 'adloom_requests_without_features_total{model="bad"}', values: 0+1x20}
      - {series: 'adloom_requests_without_features_total{model="good"}', values: 5x20}
      - {series: 'adloom_champion_age_seconds{model="bad"}', values: 900x20}
      - {series: 'adloom_champion_age_seconds{model="good"}', values: 900x20}
      - {series: 'adloom_champion_max_age_seconds{model="bad"}', values: 800x20}
      - {series: 'adloom_champion_max_age_seconds{model="good"}', values: 1000x20}
      - {series: 'adloom_alert{subject="bad",kind="drift"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname, model) (ALERTS{alertstate="firing"})
        eval_time: 18m
        exp_samples:
          - {labels: '{alertname="AdloomDown"}', value: 1}
          - {labels: '{alertname="AdloomChampionNotServed",model="bad"}', value: 1}
          - {labels: '{alertname="AdloomErrors",model="bad"}', value: 1}
          - {labels: '{alertname="AdloomSlow",model="bad"}', value: 1}
          - {labels: '{alertname="AdloomSaturated",model="bad"}', value: 1}
          - {labels: '{alertname="AdloomWithoutFeatures",model="bad"}', value: 1}
          - {labels: '{alertname="AdloomStale",model="bad"}', value: 1}
          - {labels: '{alertname="AdloomAlert"}', value: 1}
