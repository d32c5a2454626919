---
apiVersion: federate.dev/v1alpha1
kind: Cluster
metadata:
  annotations:
    federate.dev/joined-context: member-1
    federate.dev/joined-from: /srv/sandbox/member-1.kubeconfig
  creationTimestamp: "2026-12-25T14:44:30Z"
  generation: 1
  managedFields:
  - apiVersion: federate.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      "f:metadata":
        "f:annotations":
          ".": {}
          "f:federate.dev/joined-context": {}
          "f:federate.dev/joined-from": {}
      "f:spec":
        ".": {}
        "f:clusterUID": {}
        "f:secretRef":
          ".": {}
          "f:name": {}
        "f:server": {}
    manager: federate
    operation: Update
    time: "2026-12-25T14:44:30Z"
  - apiVersion: federate.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      "f:status":
        ".": {}
        "f:cloud":
          ".": {}
          "f:external": {}
          "f:platform": {}
        "f:conditions": {}
        "f:region": {}
        "f:settledLabels":
          ".": {}
          "f:federate.dev/cloud-provider": {}
          "f:federate.dev/platform": {}
          "f:topology.kubernetes.io/region": {}
          "f:topology.kubernetes.io/zone": {}
        "f:version": {}
        "f:zones": {}
    manager: federate
    operation: Update
    subresource: status
    time: "2026-12-25T14:44:30Z"
  name: member-1
  resourceVersion: "699"
  uid: a6dbc058-5333-4022-817c-5c8805950c85
spec:
  clusterUID: 3e7b12d9-8847-4202-997d-99177bee2709
  secretRef:
    name: cluster-member-1
  server: https://127.0.0.1:25324
status:
  cloud:
    external: false
    platform: None
  conditions:
  - lastTransitionTime: "2026-12-25T14:44:30Z"
    message: the member answers probes
    reason: Ready
    status: "True"
    type: Ready
  region: region-1
  settledLabels:
    federate.dev/cloud-provider: ""
    federate.dev/platform: None
    topology.kubernetes.io/region: region-1
    topology.kubernetes.io/zone: region-1a
  version: v1.34.3
  zones:
  - region-1a
---
apiVersion: federate.dev/v1alpha1
kind: Cluster
metadata:
  annotations:
    federate.dev/joined-context: member-2
    federate.dev/joined-from: /srv/sandbox/member-2.kubeconfig
  creationTimestamp: "2026-12-25T14:44:30Z"
  generation: 1
  managedFields:
  - apiVersion: federate.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      "f:metadata":
        "f:annotations":
          ".": {}
          "f:federate.dev/joined-context": {}
          "f:federate.dev/joined-from": {}
      "f:spec":
        ".": {}
        "f:clusterUID": {}
        "f:secretRef":
          ".": {}
          "f:name": {}
        "f:server": {}
    manager: federate
    operation: Update
    time: "2026-12-25T14:44:30Z"
  - apiVersion: federate.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      "f:status":
        ".": {}
        "f:cloud":
          ".": {}
          "f:external": {}
          "f:platform": {}
        "f:conditions": {}
        "f:region": {}
        "f:returnedAt": {}
        "f:settledLabels":
          ".": {}
          "f:federate.dev/cloud-provider": {}
          "f:federate.dev/platform": {}
          "f:topology.kubernetes.io/region": {}
          "f:topology.kubernetes.io/zone": {}
        "f:version": {}
        "f:zones": {}
    manager: federate
    operation: Update
    subresource: status
    time: "2026-12-25T14:45:26Z"
  name: member-2
  resourceVersion: "963"
  uid: 778067df-a4ad-40b7-86f3-5be779fe9d17
spec:
  clusterUID: 733b5434-0d0d-4075-81e5-7ca5cee78ba3
  secretRef:
    name: cluster-member-2
  server: https://127.0.0.1:23526
status:
  cloud:
    external: false
    platform: None
  conditions:
  - lastTransitionTime: "2026-12-25T14:45:26Z"
    message: Connection refused (os error 111)
    reason: Unreachable
    status: "False"
    type: Ready
  region: region-1
  returnedAt: "2026-12-25T14:45:15Z"
  settledLabels:
    federate.dev/cloud-provider: ""
    federate.dev/platform: None
    topology.kubernetes.io/region: region-1
    topology.kubernetes.io/zone: region-1b
  version: v1.34.3
  zones:
  - region-1b
