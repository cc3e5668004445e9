# The site file's text: --set-file site=site.yaml. With both kafka.brokers and store.url in it, the
# chart runs `roles`. Otherwise it runs `server`.
site: ""

# No image is published. Build these from deploy/Dockerfile, and either load them onto your nodes
# or push them to your own registry and name them here.
images:
  service: rackwatch:0.1.0
  agent: rackwatch-agent:0.1.0
  pullSecrets: []

# Four tokens, beside any in the site file: operator, prometheus, nodes and plant.
tokens:
  enabled: true
  # A Secret of yours with those four keys. Without one, the chart makes them at random and keeps
  # them. Give one if you deploy with `helm template` or Argo CD, which cannot see the last ones.
  existingSecret: ""

# Names of Secrets that you make. Their keys appear as files in /etc/rackwatch, beside the site file.
secrets:
  everywhere: []  # The CA of the service's certificate.
  service: []     # Your own tokens, the certificate, and Kafka's and ClickHouse's passwords.
  controller: []  # Pagers' and webhooks' keys.
  agent: []       # The file that agent.token_file names, if you set that.
  poller: []      # The same for the poller, and BMCs' passwords.

# The one pod that does everything, with the embedded log and store.
server:
  resources: {requests: {cpu: "1", memory: 2Gi}}

# Its volume, which stays after an uninstall.
persistence:
  size: 100Gi
  storageClass: ""  # The cluster's default. Choose block storage: SQLite is not safe on NFS.
  existingClaim: ""

# The pods that replace it, on Kafka and ClickHouse.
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

# For every pod but the agents. Keep these off the nodes that Rackwatch may drain.
nodeSelector: {}
affinity: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
podLabels: {}

# For the server, or for each role. Set minAvailable to use that in place of maxUnavailable.
podDisruptionBudget:
  enabled: false
  maxUnavailable: 1

# RELEASE-api, on port 8460.
service:
  type: ClusterIP
  annotations: {}

ingress:
  enabled: false
  className: ""
  annotations: {}
  hosts: []  # Names, such as rackwatch.example.org. Each gets every path.
  tls: []    # As in an Ingress.

# For the Prometheus Operator.
serviceMonitor:
  enabled: false
  labels: {}  # Those by which your Prometheus selects its ServiceMonitors.
  interval: 30s
  tokenSecret: {}  # The name and key of a token that may read, if not the chart's own.
  tlsConfig: {}    # As in a ServiceMonitor, if the site file has server.tls.

# Who may reach port 8460, as NetworkPolicy peers. With neither this nor agent.networks, there is
# no NetworkPolicy, and any pod that has a token may.
allowFrom: []

# Two pods on each GPU node: the agent, and a standby that needs no NVIDIA runtime.
agent:
  enabled: true
  # The nodes' own addresses, as CIDRs. Agents use the host's network, so they come from there.
  networks: []
  # On the nodes that have this label with the value "true"; on every node if it is empty.
  nodeLabel: nvidia.com/gpu.present
  # A further such label, for the agent and not its standby. From GPU Operator 26.7, set it to
  # nvidia.com/gpu.deploy.client, and the Operator waits for the agent to go.
  driverLabel: ""
  # The runtime that mounts NVIDIA's driver into the agent; empty if that is the default one.
  runtimeClassName: nvidia
  affinity: {}
  tolerations:
    - operator: Exists  # A node that is tainted for a fault is the one to watch.
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}
  resources: {requests: {cpu: 20m, memory: 128Mi}}
