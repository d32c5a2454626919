---
apiVersion: v1
kind: Namespace
metadata:
  creationTimestamp: "2026-12-25T14:44:18Z"
  labels:
    kubernetes.io/metadata.name: default
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      "f:metadata":
        "f:labels":
          ".": {}
          "f:kubernetes.io/metadata.name": {}
    manager: kube-apiserver
    operation: Update
    time: "2026-12-25T14:44:18Z"
  name: default
  resourceVersion: "72"
  uid: 5b13ed85-8e5d-498f-880b-3dc22bf7855d
spec:
  finalizers:
  - kubernetes
status:
  phase: Active
---
apiVersion: v1
kind: Namespace
metadata:
  annotations:
    federate.dev/placement: "{\"v\":1,\"mode\":\"duplicated\"}"
  creationTimestamp: "2026-12-25T14:44:31Z"
  finalizers:
  - federate.dev/members
  - orphan
  labels:
    kubernetes.io/metadata.name: shop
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
    time: "2026-12-25T14:44:31Z"
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      "f:metadata":
        "f:labels":
          ".": {}
          "f:kubernetes.io/metadata.name": {}
    manager: kubectl-create
    operation: Update
    time: "2026-12-25T14:44:31Z"
  name: shop
  resourceVersion: "713"
  uid: ffdd883c-bc2e-4c64-82f9-7f1330f11e72
spec:
  finalizers:
  - kubernetes
status:
  phase: Active
