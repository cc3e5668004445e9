# Files in /etc/rackwatch are the keys of the Secrets that example-values.yaml names.
racks:
  - {name: r01, profile: gb200-nvl72, nodes: "n[001-018]", cdu: cdu1}  # Kubernetes' node names.
kafka:
  brokers: [kafka.example.org:9093]
  tls: true
  user: rackwatch
  password_file: /etc/rackwatch/kafka-password
store:
  url: https://clickhouse.example.org:8443
  user: rackwatch
  password_file: /etc/rackwatch/clickhouse-password
  # cluster: main  # To shard and replicate. See docs/clickhouse.md, and set it before the first start.
server:
  tls: {cert_file: tls.crt, key_file: tls.key}  # For the name RELEASE-api.NAMESPACE.svc.
  tokens:
    nodes: {file: nodes-token, rights: [ingest], speaks_for: nodes}
    plant: {file: plant-token, rights: [ingest], speaks_for: plant}
    operator: {file: operator-token, rights: [read, operate]}
    prometheus: {file: prometheus-token, rights: [ingest, read]}
scheduler:
  type: kubernetes
pagers:
  oncall: {type: pagerduty, key_file: pagerduty-key}
agent:
  token_file: agent-token  # The nodes' token in the agents' pods, and the plant's in the poller's.
  ca_file: service-ca
  redfish:
    - {name: cdu1, url: "https://cdu1.example.org", user: watch, password_file: bmc-password}
