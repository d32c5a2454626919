---
apiVersion: v1
data:
  a: b
kind: ConfigMap
metadata:
  annotations:
    federate.dev/placement: "{\"v\":1,\"mode\":\"duplicated\",\"policy\":\"ClusterPlacement/settings\",\"members\":[\"member-1\",\"member-2\"]}"
  creationTimestamp: "2026-12-25T14:44:36Z"
  finalizers:
  - federate.dev/members
  - orphan
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      "f:metadata":
        "f:annotations":
          ".": {}
          "f:federate.dev/placement": {}
        "f:finalizers":
          ".": {}
          "v:\"federate.dev/members\"": {}
          "v:\"orphan\"": {}
    manager: federate
    operation: Update
    time: "2026-12-25T14:44:36Z"
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      "f:data":
        ".": {}
        "f:a": {}
    manager: kubectl-create
    operation: Update
    time: "2026-12-25T14:44:36Z"
  name: settings
  namespace: shop
  resourceVersion: "787"
  uid: 1a3cf8b4-ae23-44d1-a640-13fe75a94700
