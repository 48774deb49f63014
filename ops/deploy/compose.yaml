# One Kafka, one Postgres and a worker, for trying Tallygate on one machine. With tallygate.toml in
# the repository's root, and the keys that it names in the environment:
#
#   POSTGRES_PASSWORD=... docker compose -f ops/deploy/compose.yaml up --build
#
# `docker compose config` accepts this file. No Docker engine has run it.
name: tallygate

x-tallygate: &tallygate
  build: {context: ../.., dockerfile: ops/deploy/Dockerfile}
  configs: [{source: tallygate, target: /etc/tallygate/tallygate.toml}]
  environment:
    TALLYGATE_KAFKA__BOOTSTRAP_SERVERS: kafka:19092
    TALLYGATE_POSTGRES__DSN: postgresql://tallygate@postgres/tallygate
    TALLYGATE_WORKER__HTTP_PORT: "9464"
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for Postgres}
    # Passed on if they are set. Add any other that an api_key_env names.
    OPENAI_API_KEY:
    AZURE_OPENAI_API_KEY:
    ANTHROPIC_API_KEY:
    GEMINI_API_KEY:
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: tallygate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for Postgres}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the server that sets the database up listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, tallygate]
      interval: 2s
      retries: 60

  kafka:
    image: apache/kafka:4.1.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      retries: 10

  migrate:
    <<: *tallygate
    command: [migrate]
    depends_on:
      postgres: {condition: service_healthy}
      kafka: {condition: service_healthy}

  worker:
    <<: *tallygate
    restart: unless-stopped
    stop_grace_period: 60s
    ports: ["127.0.0.1:9464:9464"]
    depends_on:
      migrate: {condition: service_completed_successfully}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:9464/healthz")
      interval: 15s

configs:
  tallygate: {file: ../../tallygate.toml}

volumes:
  postgres:
  kafka:
