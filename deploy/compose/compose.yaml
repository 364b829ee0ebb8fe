# Two replicas behind nginx, with Valkey and Prometheus. docs/deploy.md has the steps.
name: tollhouse

x-hardened: &hardened
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-gateway: &gateway
  <<: *hardened
  build: {context: ../.., dockerfile: deploy/Dockerfile, target: gateway}
  environment:
    TOLLHOUSE_SECRET: ${TOLLHOUSE_SECRET:?put it in .env}
    VALKEY_PASSWORD: ${VALKEY_PASSWORD:?put it in .env}
  volumes:
    # The folder, since a mounted file would not follow an editor that replaces it.
    - ./config:/etc/tollhouse:ro
    # Each replica writes an audit chain of its own there.
    - state:/var/lib/tollhouse
  tmpfs: ["/tmp:exec"]
  networks: [default, store]
  stop_grace_period: 30s
  depends_on:
    valkey: {condition: service_healthy}

services:
  gateway-1: *gateway
  gateway-2: *gateway

  nginx:
    <<: *hardened
    image: nginx:1.28-alpine
    user: nginx
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    tmpfs: [/tmp]
    # nginx looks the replicas up once, so it restarts when they are replaced.
    depends_on:
      gateway-1: {condition: service_started, restart: true}
      gateway-2: {condition: service_started, restart: true}

  valkey:
    <<: *hardened
    image: valkey/valkey:9-alpine
    user: valkey
    command: [valkey-server, --appendonly, "yes", --maxmemory-policy, noeviction, --requirepass, "${VALKEY_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${VALKEY_PASSWORD}
    healthcheck:
      test: [CMD-SHELL, valkey-cli ping | grep -q PONG]
      interval: 2s
      retries: 30
    volumes: ["store:/data"]
    networks: [store]

  prometheus:
    <<: *hardened
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - metrics:/prometheus

networks:
  store: {internal: true}

volumes:
  state:
  store:
  metrics:
