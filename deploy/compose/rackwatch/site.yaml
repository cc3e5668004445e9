# The simulator's racks.
racks:
  - {name: r01, profile: gb200-nvl72, nodes: "n[001-018]", cdu: cdu1}
  - {name: r02, profile: gb200-nvl72, nodes: "n[019-036]", cdu: cdu1}
  - {name: r03, profile: gb200-nvl72, nodes: "n[037-054]", cdu: cdu1}
  - {name: r04, profile: gb200-nvl72, nodes: "n[055-072]", cdu: cdu1}
server:
  tokens:
    # For real agents and pollers.
    nodes: {file: /run/secrets/nodes-token, rights: [ingest], speaks_for: nodes}
    plant: {file: /run/secrets/plant-token, rights: [ingest], speaks_for: plant}
    simulator:  # It plays both parts, but only for its own racks.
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
