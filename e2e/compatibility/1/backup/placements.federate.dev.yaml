---
apiVersion: federate.dev/v1alpha1
kind: Placement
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
          "f:names": {}
        "f:failover": {}
        "f:overrides": {}
        "f:priority": {}
        "f:replicas":
          ".": {}
          "f:mode": {}
          "f:preferences":
            ".": {}
            "f:*":
              ".": {}
              "f:minReplicas": {}
              "f:weight": {}
            "f:member-1":
              ".": {}
              "f:maxReplicas": {}
              "f:minReplicas": {}
              "f:weight": {}
          "f:rebalance": {}
        "f:resources": {}
        "f:rollout":
          ".": {}
          "f:maxClusters": {}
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
    time: "2026-12-25T14:44:36Z"
  name: web
  namespace: shop
  resourceVersion: "784"
  uid: c2be4ce1-e7f5-4265-9072-e6c7ce9640a6
spec:
  clusters:
    names:
    - member-1
    - member-2
  failover: Manual
  overrides:
  - clusters:
      names:
      - member-2
    patch:
    - op: replace
      path: /spec/template/spec/containers/0/image
      value: ${cluster.region}.example/web:1
  priority: 1
  replicas:
    mode: Divided
    preferences:
      "*":
        minReplicas: 0
        weight: 1
      member-1:
        maxReplicas: 6
        minReplicas: 1
        weight: 2
    rebalance: false
  resources:
  - kind: Deployment
    name: web
  rollout:
    maxClusters: 1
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
