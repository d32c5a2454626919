---
apiVersion: federate.dev/v1alpha1
kind: Tombstone
metadata:
  creationTimestamp: "2026-12-25T14:45:26Z"
  generation: 1
  labels:
    federate.dev/hub-only: "true"
  managedFields:
  - apiVersion: federate.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      "f:metadata":
        "f:labels":
          ".": {}
          "f:federate.dev/hub-only": {}
      "f:spec":
        ".": {}
        "f:action": {}
        "f:deletedAt": {}
        "f:members": {}
        "f:object":
          ".": {}
          "f:group": {}
          "f:kind": {}
          "f:name": {}
          "f:namespace": {}
          "f:plural": {}
          "f:version": {}
    manager: federate
    operation: Update
    time: "2026-12-25T14:45:26Z"
  name: configmap-47c93fedf34cb432c94f2eee0619300e
  namespace: federate-system
  resourceVersion: "964"
  uid: 51a30837-26e0-4f6d-bb77-22fd13d5ad29
spec:
  action: Delete
  deletedAt: "2026-12-25T14:45:26Z"
  members:
  - copyUID: a794b9d2-87be-4358-afb1-9c3b7a1b33bf
    name: member-2
  object:
    group: ""
    kind: ConfigMap
    name: gone
    namespace: shop
    plural: configmaps
    version: v1
