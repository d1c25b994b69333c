# The stack of `habitus up`, in containers. For one machine: every port is on its loopback.
name: habitus

x-habitus: &habitus
  build:
    context: .
    dockerfile: deploy/Dockerfile
  init: true
  environment: &addresses
    HABITUS_KAFKA: kafka:19092
    HABITUS_POSTGRES_URL: postgresql://habitus:${POSTGRES_PASSWORD:-habitus}@postgres:5432/habitus
    HABITUS_REDIS_URL: redis://redis:6379/0

x-after-migrate: &after-migrate
  migrate: { condition: service_completed_successfully }
  redis: { condition: service_healthy }

x-probe: &probe
  interval: 5s
  timeout: 10s
  retries: 12
  start_period: 30s

services:
  kafka:
    image: apache/kafka:4.1.2
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # A client is sent on to the advertised address, which differs inside and outside Compose.
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_MESSAGE_MAX_BYTES: 16777216
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      <<: *probe
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s # Each check starts a JVM.

  postgres:
    image: postgres:17
    command: [postgres, --shared_buffers=512MB]
    restart: unless-stopped
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    environment:
      POSTGRES_USER: habitus
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-habitus}
    healthcheck:
      <<: *probe
      # Over TCP: while it creates the database, the image runs a server on the socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=habitus]

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --save, "", --appendonly, "no"]
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      <<: *probe
      test: [CMD, redis-cli, ping]

  migrate:
    <<: *habitus
    command: [migrate]
    depends_on:
      kafka: { condition: service_healthy }
      postgres: { condition: service_healthy }

  worker:
    <<: *habitus
    command: [worker, --ready-file, /tmp/ready]
    restart: unless-stopped
    depends_on: *after-migrate
    stop_grace_period: 30s
    tmpfs: [/tmp] # So that the file does not outlive a restart.
    healthcheck:
      <<: *probe
      test: [CMD, test, -e, /tmp/ready]

  api:
    <<: *habitus
    command: [serve]
    restart: unless-stopped
    depends_on: *after-migrate
    ports: ["127.0.0.1:4104:4104"]
    environment:
      <<: *addresses
      HABITUS_HOST: 0.0.0.0
      HABITUS_ALLOW_OPEN_BIND: "true"
    healthcheck:
      <<: *probe
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:4104/healthz", timeout=5)

volumes:
  kafka:
  postgres:
