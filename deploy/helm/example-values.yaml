# A large site, on Kafka and ClickHouse, with its own tokens and certificate.
images:
  service: images.example.org/rackwatch:0.1.0
  agent: images.example.org/rackwatch-agent:0.1.0
tokens: {enabled: false}
secrets:
  everywhere: [rackwatch-ca]  # service-ca
  service:
    - rackwatch-kafka    # kafka-password
    - rackwatch-tls      # tls.crt, tls.key
    - rackwatch-service  # clickhouse-password, nodes-token, plant-token, operator-token, prometheus-token
  controller: [rackwatch-pagers]  # pagerduty-key
  agent: [rackwatch-nodes]        # agent-token, the same as nodes-token
  poller:
    - rackwatch-plant    # agent-token, the same as plant-token
    - rackwatch-bmcs     # bmc-password
agent:
  networks: [10.0.0.0/16]
allowFrom:
  - namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: monitoring}
