# Your site. Rackwatch reloads this file when it changes, and works before you list any rack.
racks:
# - {name: a01, profile: gb200-nvl72, nodes: "gpu[001-018]", cdu: cdu-a}
server:
  tokens:
    nodes: {file: /run/secrets/nodes-token, rights: [ingest], speaks_for: nodes}
    plant: {file: /run/secrets/plant-token, rights: [ingest], speaks_for: plant}
    # For Prometheus's remote write, remote read and scrapes, and Alertmanager's webhook.
    prometheus: {file: /run/secrets/prometheus-token, rights: [ingest, read]}
    # For `--profile simulator`. Delete it once the site is real, so that no false fault gets in.
    simulator:
      file: /run/secrets/simulator-token
      rights: [ingest]
      owners: ["n[001-072]", "r[01-04]", cdu1]
kafka:
  brokers: ["kafka:9092"]
store:
  url: http://clickhouse:8123
  user: rackwatch
  password_env: CLICKHOUSE_PASSWORD
pagers:
  alertmanager: {type: alertmanager, urls: "http://alertmanager:9093"}
actions:
  paging:
    routes:
      - severities: [warning, critical]
