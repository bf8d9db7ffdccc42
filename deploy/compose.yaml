# `make up` sets these variables, and keeps them in deploy/.env for later compose commands.
x-node: &node
  image: ${IMAGE:-cutline}
  pull_policy: never
  user: ${OWNER:-10001:10001}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  secrets: [token]
  healthcheck:
    test: [CMD, cutline, health]
    interval: 15s
    timeout: 10s
    start_period: 30s

services:
  scheduler:
    <<: *node
    command: [scheduler]
    secrets: [token, read-only-token]
    environment:
      CUTLINE_LISTEN: 0.0.0.0:50050
      CUTLINE_WEB: 0.0.0.0:50080
      CUTLINE_DATA: /data
      CUTLINE_READ_ONLY_TOKEN_FILE: /run/secrets/read-only-token
      CUTLINE_TOKEN_FILE: /run/secrets/token
      CUTLINE_ALLOW_PYTHON: ${ALLOW_PYTHON:-false}
      CUTLINE_LOG_FORMAT: ${LOG_FORMAT:-console}
    ports:
      - 127.0.0.1:${PORT:-50050}:50050
      - 127.0.0.1:${WEB_PORT:-50080}:50080
    volumes:
      - ${DATA:-../data}:/data
      - state:/var/lib/cutline

  executor:
    <<: *node
    command: [executor]
    environment:
      CUTLINE_SCHEDULER: scheduler:50050
      CUTLINE_LISTEN: 0.0.0.0:50051
      CUTLINE_SLOTS: ${SLOTS:-1}
      CUTLINE_MEMORY: ${MEMORY:-2GB}
      CUTLINE_TOKEN_FILE: /run/secrets/token
      CUTLINE_ALLOW_PYTHON: ${ALLOW_PYTHON:-false}
      CUTLINE_LOG_FORMAT: ${LOG_FORMAT:-console}
    volumes:
      - ${DATA:-../data}:/data
    depends_on: [scheduler]
    stop_grace_period: 70s # An executor drains for up to 60.
    deploy:
      replicas: ${EXECUTORS:-2}

secrets:
  token:
    file: ../.cutline/token
  read-only-token:
    file: ../.cutline/read-only-token

volumes:
  state:
