# The production stack on one machine. `make .env` writes the secrets. See docs/deployment.md.
name: adloom

x-adloom: &adloom
  image: adloom:0.1.0
  pull_policy: never  # ray-head alone builds it, since several builds of one tag can collide
  restart: unless-stopped
  init: true
  shm_size: 2gb
  configs:
    - {source: ray-no-probe, target: /home/adloom/ray_bootstrap_config.yaml}

x-node-environment: &node-environment
  HOME: /home/adloom
  AWS_ENDPOINT_URL: http://s3:9000
  AWS_ACCESS_KEY_ID: adloom
  AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:?run make .env}
  AWS_DEFAULT_REGION: us-east-1
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?run make .env}
  RAY_USAGE_STATS_ENABLED: "0"
  RAY_USAGE_STATS_REPORT_URL: ""  # a head that is told not to report still reports that, unless it has no address
  RAY_worker_niceness: "0"

x-project-environment: &project-environment
  <<: *node-environment
  ADLOOM_STATE: /state
  ADLOOM_DATABASE_URL: postgresql://adloom:${POSTGRES_PASSWORD:?run make .env}@postgres/adloom
  ADLOOM_ARTIFACTS: s3://adloom/artifacts
  ADLOOM_REDIS_URL: redis://:${REDIS_PASSWORD:?run make .env}@redis
  ADLOOM_API_KEYS: ${ADLOOM_API_KEY:?run make .env}
  ADLOOM_WEBHOOK_URL: ${ADLOOM_WEBHOOK_URL:-}
  RAY_ADDRESS: ray-head:6379
  PREFECT_API_URL: http://prefect:4200/api
  PREFECT_API_AUTH_STRING: adloom:${PREFECT_PASSWORD:?run make .env}

x-health: &health {interval: 10s, timeout: 10s, retries: 6, start_period: 2m}

x-services-are-up: &services-are-up
  postgres: {condition: service_healthy}
  redis: {condition: service_healthy}
  s3: {condition: service_healthy}
  prefect: {condition: service_healthy}
  ray-worker: {condition: service_healthy}

x-ray-worker: &ray-worker
  <<: *adloom
  environment: *node-environment
  depends_on:
    ray-head: {condition: service_healthy}
  healthcheck:
    <<: *health
    test: [CMD, python, -c, "import psutil; assert any(p.name() == 'raylet' for p in psutil.process_iter())"]

services:
  postgres:
    image: postgres:15.14-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: adloom
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make .env}
    configs:
      - {source: prefect-database, target: /docker-entrypoint-initdb.d/prefect.sql}
    volumes: [postgres:/var/lib/postgresql/data]
    ports: ["127.0.0.1:5432:5432"]
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, --host=127.0.0.1, --username=adloom]

  redis:  # holds nothing that adloom cannot put back
    image: redis:7.2.10-bookworm
    restart: unless-stopped
    command: [redis-server, --dir, /data, --requirepass, "${REDIS_PASSWORD:?run make .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run make .env}
    volumes: [redis:/data]
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      <<: *health
      test: [CMD, redis-cli, -e, ping]

  s3:  # Silo is a maintained fork of MinIO, with the same settings and data format
    image: pgsty/silo:RELEASE.2026-09-03T13-18-01Z
    restart: unless-stopped
    entrypoint: [sh, -c, "mkdir -p /data/adloom && exec silo server /data"]  # a folder there is a bucket
    environment:
      MINIO_ROOT_USER: adloom
      MINIO_ROOT_PASSWORD: ${S3_PASSWORD:?run make .env}
      MINIO_UPDATE: "off"
      MINIO_BROWSER: "off"
    volumes: [s3:/data]
    ports: ["127.0.0.1:9000:9000"]
    healthcheck:
      <<: *health
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9000/minio/health/cluster"]

  prefect:
    <<: *adloom
    command: [prefect, --no-prompt, server, start, --host, 0.0.0.0]
    environment:
      HOME: /home/adloom
      DO_NOT_TRACK: "1"
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      PREFECT_SERVER_API_AUTH_STRING: adloom:${PREFECT_PASSWORD:?run make .env}
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://adloom:${POSTGRES_PASSWORD:?run make .env}@postgres/prefect
      PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED: events,flow_runs
      PREFECT_UI_API_URL: /api
      PREFECT_UI_STATIC_DIRECTORY: /home/adloom/ui
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]

  prefect-worker:
    <<: *adloom
    command: [adloom, worker]
    environment:
      <<: *project-environment
      PREFECT_WORKER_WEBSERVER_HOST: 127.0.0.1
    volumes: ["${ADLOOM_PROJECT:-./demo}:/project:ro", "worker-state:/state"]
    depends_on:
      serving: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/health')"]

  ray-head:  # with no CPUs, so that no work competes with it
    <<: *adloom
    build: .
    pull_policy: build
    command: [ray, start, --head, --block, --num-cpus=0, --include-dashboard=false, --object-store-memory=200000000]
    environment: *node-environment
    healthcheck:
      <<: *health
      test: [CMD, ray, health-check, "--address=ray-head:6379"]

  ray-worker:
    <<: *ray-worker
    command: [ray, start, "--address=ray-head:6379", --block, "--num-cpus=${RAY_WORKER_CPUS:-2}", --object-store-memory=1500000000]
    deploy: {replicas: 2}

  ray-gpu-worker:
    <<: *ray-worker
    profiles: [gpu]
    command: [ray, start, "--address=ray-head:6379", --block, "--num-cpus=${RAY_WORKER_CPUS:-2}", --object-store-memory=1500000000]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  serving:
    <<: *adloom
    command: [adloom, up, --host, 0.0.0.0, --no-worker]
    environment:
      <<: *project-environment
      ADLOOM_ADMIN_KEYS: ${ADLOOM_ADMIN_KEY:?run make .env}
      ADLOOM_URL: http://serving:8000
    volumes: ["${ADLOOM_PROJECT:-./demo}:/project:ro", "serving-state:/state"]
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 45s
    depends_on: *services-are-up
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]

  prometheus:
    image: prom/prometheus:v2.53.4
    restart: unless-stopped
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    volumes:
      - ./infra/deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./infra/deploy/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    secrets: [api-key]
    ports: ["127.0.0.1:9090:9090"]
    healthcheck:
      <<: *health
      test: [CMD, promtool, query, instant, "http://127.0.0.1:9090", up]

  grafana:
    image: grafana/grafana:11.6.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run make .env}
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
    volumes:
      - ./infra/deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/adloom.yml:ro
      - ./infra/deploy/grafana/provider.yml:/etc/grafana/provisioning/dashboards/adloom.yml:ro
      - ./infra/deploy/grafana/adloom.json:/etc/grafana/dashboards/adloom.json:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    healthcheck:
      <<: *health
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:3000/api/health"]

configs:
  ray-no-probe:  # without this file, Ray asks cloud metadata addresses before it reads its usage-stats flag
    content: "{}"
  prefect-database:
    content: CREATE DATABASE prefect;

secrets:
  api-key: {environment: ADLOOM_API_KEY}

volumes: {postgres: {}, redis: {}, s3: {}, prometheus: {}, grafana: {}, serving-state: {}, worker-state: {}}
