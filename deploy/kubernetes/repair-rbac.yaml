# What Rackwatch's controller needs, beside rbac.yaml, for `actions.run_on_node.type: kubernetes`.
# Its Jobs are privileged and choose their node, so THIS RIGHT IS ROOT ON EVERY NODE.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rackwatch-repair
  namespace: rackwatch
rules:
  # Start a check or a repair, find a check that a crash has left running, and stop either.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, list, delete]
  # Read what it printed.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rackwatch-repair
  namespace: rackwatch
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rackwatch-repair
subjects:
  - kind: ServiceAccount
    name: rackwatch-controller
    namespace: rackwatch
