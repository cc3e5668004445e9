# A site's whole stack on one machine. Run ./make-passwords first.
# `docker compose --profile simulator up` adds a simulated cluster.
name: rackwatch

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]

x-rackwatch: &rackwatch
  <<: *service
  build: {context: ../.., dockerfile: deploy/Dockerfile, target: service}
  pull_policy: build
  init: true
  cap_drop: [ALL]

services:
  kafka:
    <<: *service
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes: ["kafka:/var/lib/kafka/data"]
    networks: [log]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      start_period: 90s

  clickhouse:
    <<: *service
    image: clickhouse/clickhouse-server:26.8.34.13
    environment:
      CLICKHOUSE_USER: rackwatch  # The image then removes the user `default`.
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?run make-passwords}
      GRAFANA_CLICKHOUSE_PASSWORD: ${GRAFANA_CLICKHOUSE_PASSWORD:?run make-passwords}
    volumes:
      - clickhouse:/var/lib/clickhouse
      - ../grafana/clickhouse-user.xml:/etc/clickhouse-server/users.d/grafana.xml:ro
    networks: [store]
    ulimits: {nofile: 262144}
    healthcheck:
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:8123/ping"]
      start_period: 90s

  grafana:
    <<: *service
    image: grafana/grafana:12.3.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_ADMIN_PASSWORD:?run make-passwords}
      GF_PLUGINS_PREINSTALL_SYNC: grafana-clickhouse-datasource@4.20.0
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      CLICKHOUSE_HOST: clickhouse
      GRAFANA_CLICKHOUSE_PASSWORD: ${GRAFANA_CLICKHOUSE_PASSWORD:?run make-passwords}
    volumes:
      - grafana:/var/lib/grafana
      - ../grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ../grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../../dashboards/json:/etc/grafana/dashboards/rackwatch:ro
    networks: [default, store]
    ports: ["${PUBLISH_ON:-127.0.0.1}:3000:3000"]

  alertmanager:
    <<: *service
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
    volumes:
      - alertmanager:/alertmanager
      - ./alertmanager.yaml:/etc/alertmanager/alertmanager.yml:ro
    ports: ["127.0.0.1:9093:9093"]  # It has no login, so PUBLISH_ON does not apply.

  rackwatch:
    <<: *rackwatch
    command: [serve, --config=/etc/rackwatch/site.yaml, --listen=0.0.0.0:8460]
    environment:
      RACKWATCH_TOKEN: ${RACKWATCH_TOKEN:?run make-passwords}
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?run make-passwords}
    secrets: [nodes-token, plant-token, prometheus-token, simulator-token]
    # A directory, so that an editor which replaces the file still causes a reload.
    volumes: ["./rackwatch:/etc/rackwatch:ro"]
    networks: [default, log, store]
    ports: ["${PUBLISH_ON:-127.0.0.1}:8460:8460"]
    stop_grace_period: 40s
    depends_on:
      kafka: {condition: service_healthy}
      clickhouse: {condition: service_healthy}

  simulator:
    <<: *rackwatch
    profiles: [simulator]
    command:
      - simulate
      - --to=http://rackwatch:8460
      - --racks=4
      - --duration=31536000
      - --fault=thermal-throttle:n004/gpu1@150
      - --fault=ecc-uncorrected:n025/gpu2@180
      - --fault=low-flow:r03@210
    environment:
      RACKWATCH_TOKEN: ${RACKWATCH_SIMULATOR_TOKEN:?run make-passwords}
    healthcheck: {disable: true}
    depends_on:
      rackwatch: {condition: service_healthy}

secrets:
  nodes-token: {environment: RACKWATCH_NODES_TOKEN}
  plant-token: {environment: RACKWATCH_PLANT_TOKEN}
  prometheus-token: {environment: RACKWATCH_PROMETHEUS_TOKEN}
  simulator-token: {environment: RACKWATCH_SIMULATOR_TOKEN}

# A secret's variable cannot be marked as required where it is named.
x-required:
  - ${RACKWATCH_NODES_TOKEN:?run make-passwords}
  - ${RACKWATCH_PLANT_TOKEN:?run make-passwords}
  - ${RACKWATCH_PROMETHEUS_TOKEN:?run make-passwords}

networks:
  log: {internal: true}
  store: {internal: true}

volumes:
  kafka:
  clickhouse:
  grafana:
  alertmanager:
