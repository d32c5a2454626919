---
apiVersion: federate.dev/v1alpha1
kind: ClusterPlacement
metadata:
  creationTimestamp: "2026-12-25T14:44:32Z"
  generation: 1
  managedFields:
  - apiVersion: federate.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      "f:spec":
        ".": {}
        "f:clusters":
          ".": {}
          "f:labelSelector":
            ".": {}
            "f:matchExpressions": {}
        "f:priority": {}
        "f:resources": {}
    manager: kubectl-create
    operation: Update
    time: "2026-12-25T14:44:32Z"
  - apiVersion: federate.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      "f:status":
        ".": {}
        "f:conditions": {}
        "f:members": {}
        "f:objects": {}
        "f:observedGeneration": {}
        "f:outranked": {}
    manager: federate
    operation: Update
    subresource: status
    time: "2026-12-25T14:45:22Z"
  name: settings
  resourceVersion: "959"
  uid: 13085f98-a8c7-44b4-89a2-d4906f829e02
spec:
  clusters:
    labelSelector:
      matchExpressions:
      - key: topology.kubernetes.io/region
        operator: In
        values:
        - region-1
  priority: 0
  resources:
  - kind: ConfigMap
    namespace: shop
status:
  conditions:
  - lastTransitionTime: "2026-12-25T14:44:36Z"
    message: it places its objects
    reason: Applied
    status: "True"
    type: Applied
  members: 2
  objects: 1
  observedGeneration: 1
  outranked: 0
