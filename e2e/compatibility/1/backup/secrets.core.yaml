---
apiVersion: v1
data:
  kubeconfig: cGxhY2Vob2xkZXI=
kind: Secret
metadata:
  creationTimestamp: "2026-12-25T14:44:30Z"
  labels:
    federate.dev/hub-only: "true"
    federate.dev/joined-to: prod
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      "f:data":
        "f:kubeconfig": {}
      "f:metadata":
        "f:labels":
          "f:federate.dev/hub-only": {}
          "f:federate.dev/joined-to": {}
    manager: federate
    operation: Apply
    time: "2026-12-25T14:44:30Z"
  name: cluster-member-1
  namespace: federate-system
  resourceVersion: "691"
  uid: 99962928-dd92-4de6-ace3-810cb21fdfc0
type: Opaque
---
apiVersion: v1
data:
  kubeconfig: cGxhY2Vob2xkZXI=
kind: Secret
metadata:
  creationTimestamp: "2026-12-25T14:44:30Z"
  labels:
    federate.dev/hub-only: "true"
    federate.dev/joined-to: prod
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      "f:data":
        "f:kubeconfig": {}
      "f:metadata":
        "f:labels":
          "f:federate.dev/hub-only": {}
          "f:federate.dev/joined-to": {}
    manager: federate
    operation: Apply
    time: "2026-12-25T14:44:30Z"
  name: cluster-member-2
  namespace: federate-system
  resourceVersion: "707"
  uid: f99d8c6c-0311-488f-b04c-cd92c4425972
type: Opaque
---
apiVersion: v1
data:
  a: ZXhhbXBsZQ==
kind: Secret
metadata:
  annotations:
    federate.dev/placement: "{\"v\":1,\"mode\":\"duplicated\"}"
  creationTimestamp: "2026-12-25T14:44:37Z"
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
    time: "2026-12-25T14:44:37Z"
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      "f:data":
        ".": {}
        "f:a": {}
      "f:type": {}
    manager: kubectl-create
    operation: Update
    time: "2026-12-25T14:44:37Z"
  name: key
  namespace: shop
  resourceVersion: "799"
  uid: bb7c4438-6d78-44c7-b528-511aa4fef9e6
type: Opaque
