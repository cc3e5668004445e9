# The site file's text: --set-file site=site.yaml. It needs kafka.brokers and store.url.
site: ""

# Build both from deploy/Dockerfile, and push them to your own registry.
images:
  service: ""
  agent: ""
  pullSecrets: []

# Names of Secrets that you make. Their keys appear as files in /etc/rackwatch, beside the site file.
secrets:
  everywhere: []  # The CA of the service's certificate.
  service: []     # Tokens, the certificate, and Kafka's and ClickHouse's passwords: the four roles.
  controller: []  # Pagers' and webhooks' keys.
  agent: []       # The nodes' token.
  poller: []      # The plant's token, and BMCs' passwords.

# Who may reach port 8460, as NetworkPolicy peers. With none, only agents and the poller may, and
# every role but api listens on loopback.
allowFrom: []

# For every pod but the agents. Keep these off the nodes that Rackwatch may drain.
nodeSelector: {}
tolerations: []

roles:
  writer:
    replicas: 2
    resources: {requests: {cpu: 500m, memory: 1Gi}}
  detector:
    replicas: 2
    resources: {requests: {cpu: 500m, memory: 1Gi}}
  controller:  # One is active, and the others stand by.
    replicas: 2
    resources: {requests: {cpu: 100m, memory: 512Mi}}
  api:
    replicas: 2
    resources: {requests: {cpu: 100m, memory: 512Mi}}

# It runs if the site file has agent.redfish, agent.modbus or agent.federate.
poller:
  resources: {requests: {cpu: 100m, memory: 256Mi}}

agent:
  enabled: true
  # The nodes' own addresses, as CIDRs. Agents use the host's network, so they reach the api from there.
  networks: []
  # On the nodes that have this label with the value "true"; on every node if it is empty.
  nodeLabel: nvidia.com/gpu.present
  # The runtime that mounts NVIDIA's driver into a container; empty if that is the default one.
  runtimeClassName: nvidia
  priorityClassName: ""
  resources: {requests: {cpu: 20m, memory: 128Mi}}
