# What Rackwatch's controller needs in order to drain nodes, and no more.
apiVersion: v1
kind: Namespace
metadata:
  name: rackwatch
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rackwatch-controller
  namespace: rackwatch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rackwatch-controller
rules:
  # Read the state of the fleet; cordon and uncordon.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  # List the jobs on each node, and see whether any still run on a cordoned one.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # Only for `scheduler.evict` or `actions.repair.end_jobs`. Unlike a delete, an eviction obeys
  # disruption budgets.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rackwatch-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rackwatch-controller
subjects:
  - kind: ServiceAccount
    name: rackwatch-controller
    namespace: rackwatch
