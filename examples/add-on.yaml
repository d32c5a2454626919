# The outline of an add-on: a CRD, and a controller that may read its instances in the whole cluster.
# The image is a placeholder. The binding names the namespace `guide-add-on`, so apply it there.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: reports.reporter.example
spec:
  group: reporter.example
  scope: Namespaced
  names: {kind: Report, plural: reports}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              schedule: {type: string}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: reporter
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: reporter
rules:
- apiGroups: [reporter.example]
  resources: [reports]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: reporter
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: reporter}
subjects:
- {kind: ServiceAccount, name: reporter, namespace: guide-add-on}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reporter
spec:
  replicas: 1
  selector:
    matchLabels: {app: reporter}
  template:
    metadata:
      labels: {app: reporter}
    spec:
      serviceAccountName: reporter
      containers:
      - name: reporter
        image: registry.k8s.io/pause:3.10
