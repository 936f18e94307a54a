groups:
  - name: adloom
    rules:
      - alert: AdloomDown
        expr: up{job="adloom"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "/metrics does not answer: `adloom up` or its registry is down."}
      - alert: AdloomChampionNotServed
        expr: adloom_replicas == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No replica serves the champion of {{ $labels.model }}."}
      - alert: AdloomErrors
        expr: >-
          sum by (model) (rate(adloom_requests_total{status=~"5.."}[5m]))
          / sum by (model) (rate(adloom_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.model }} fails {{ $value | humanizePercentage }} of its requests."}
      - alert: AdloomSlow
        expr: histogram_quantile(0.99, sum by (model, le) (rate(adloom_request_seconds_bucket[5m]))) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The p99 of {{ $labels.model }} is {{ $value | humanizeDuration }}."}
      - alert: AdloomSaturated
        expr: >-
          sum by (model) (rate(adloom_saturated_requests_total[5m]))
          / sum by (model) (rate(adloom_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The replicas of {{ $labels.model }} are full. Raise serving.replicas."}
      - alert: AdloomWithoutFeatures
        expr: sum by (model) (rate(adloom_requests_without_features_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.model }} is scoring without its features."}
      - alert: AdloomStale  # the limit is monitor.max_age, plus what the label delay and the holdout keep a model behind
        expr: adloom_champion_age_seconds > adloom_champion_max_age_seconds
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The newest row that {{ $labels.model }} has learnt is {{ $value | humanizeDuration }} old."}
      - alert: AdloomAlert  # refused data, rejections, failures, drift, live quality, age: limits are in adloom.yaml
        expr: adloom_alert == 1
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.subject }}: {{ $labels.kind }}. The dashboard has the details."}
