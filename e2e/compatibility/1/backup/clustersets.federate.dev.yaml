---
apiVersion: federate.dev/v1alpha1
kind: ClusterSet
metadata:
  creationTimestamp: "2026-12-25T14:45:15Z"
  finalizers:
  - federate.dev/set-members
  generation: 1
  managedFields:
  - apiVersion: federate.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      "f:spec":
        ".": {}
        "f:clusterID": {}
        "f:clusters":
          ".": {}
          "f:labelSelector":
            ".": {}
            "f:matchLabels":
              ".": {}
              "f:tier": {}
    manager: kubectl-create
    operation: Update
    time: "2026-12-25T14:45:15Z"
  - apiVersion: federate.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      "f:metadata":
        "f:finalizers":
          ".": {}
          "v:\"federate.dev/set-members\"": {}
    manager: federate
    operation: Update
    time: "2026-12-25T14:45:16Z"
  - apiVersion: federate.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      "f:status":
        ".": {}
        "f:clusterStatuses": {}
        "f:conditions": {}
        "f:observedGeneration": {}
        "f:readyClusters": {}
        "f:totalClusters": {}
    manager: federate
    operation: Update
    subresource: status
    time: "2026-12-25T14:45:17Z"
  name: spare
  resourceVersion: "947"
  uid: b43cc25c-2289-478b-8402-17a39372c912
spec:
  clusterID: hub
  clusters:
    labelSelector:
      matchLabels:
        tier: spare
status:
  clusterStatuses: []
  conditions:
  - lastTransitionTime: "2026-12-25T14:45:17Z"
    message: every member is ready
    reason: Ready
    status: "True"
    type: Ready
  observedGeneration: 1
  readyClusters: 0
  totalClusters: 0
