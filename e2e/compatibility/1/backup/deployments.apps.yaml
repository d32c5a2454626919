---
apiVersion: apps/v1
kind: Deployment
metadata:
  annotations:
    deployment.kubernetes.io/revision: "2"
    federate.dev/placement: "{\"v\":1,\"mode\":\"divided\",\"policy\":\"Placement/web\",\"members\":[\"member-1\",\"member-2\"],\"split\":{\"member-1\":2,\"member-2\":1},\"overridden\":[\"member-2\"],\"manual\":true,\"weighted\":true,\"maxClusters\":1}"
  creationTimestamp: "2026-12-25T14:44:35Z"
  finalizers:
  - federate.dev/members
  - orphan
  generation: 7
  labels:
    app: web
  managedFields:
  - apiVersion: apps/v1
    fieldsType: FieldsV1
    fieldsV1:
      "f:metadata":
        "f:labels":
          ".": {}
          "f:app": {}
      "f:spec":
        "f:progressDeadlineSeconds": {}
        "f:replicas": {}
        "f:revisionHistoryLimit": {}
        "f:selector": {}
        "f:strategy":
          "f:rollingUpdate":
            ".": {}
            "f:maxSurge": {}
            "f:maxUnavailable": {}
          "f:type": {}
        "f:template":
          "f:metadata":
            "f:labels":
              ".": {}
              "f:app": {}
          "f:spec":
            "f:containers":
              "k:{\"name\":\"web\"}":
                ".": {}
                "f:imagePullPolicy": {}
                "f:name": {}
                "f:resources": {}
                "f:terminationMessagePath": {}
                "f:terminationMessagePolicy": {}
            "f:dnsPolicy": {}
            "f:restartPolicy": {}
            "f:schedulerName": {}
            "f:securityContext": {}
            "f:terminationGracePeriodSeconds": {}
    manager: kubectl-create
    operation: Update
    time: "2026-12-25T14:44:35Z"
  - apiVersion: apps/v1
    fieldsType: FieldsV1
    fieldsV1:
      "f:spec":
        "f:template":
          "f:spec":
            "f:containers":
              "k:{\"name\":\"web\"}":
                "f:image": {}
    manager: kubectl-set
    operation: Update
    time: "2026-12-25T14:44:39Z"
  - apiVersion: apps/v1
    fieldsType: FieldsV1
    fieldsV1:
      "f:metadata":
        "f:annotations":
          ".": {}
          "f:deployment.kubernetes.io/revision": {}
          "f:federate.dev/placement": {}
        "f:finalizers":
          ".": {}
          "v:\"federate.dev/members\"": {}
          "v:\"orphan\"": {}
    manager: federate
    operation: Update
    time: "2026-12-25T14:44:40Z"
  - apiVersion: apps/v1
    fieldsType: FieldsV1
    fieldsV1:
      "f:status":
        "f:availableReplicas": {}
        "f:conditions":
          ".": {}
          "k:{\"type\":\"Available\"}":
            ".": {}
            "f:lastTransitionTime": {}
            "f:lastUpdateTime": {}
            "f:message": {}
            "f:reason": {}
            "f:status": {}
            "f:type": {}
          "k:{\"type\":\"MembersOffline\"}":
            ".": {}
            "f:lastTransitionTime": {}
            "f:lastUpdateTime": {}
            "f:message": {}
            "f:reason": {}
            "f:status": {}
            "f:type": {}
          "k:{\"type\":\"Progressing\"}":
            ".": {}
            "f:lastTransitionTime": {}
            "f:lastUpdateTime": {}
            "f:message": {}
            "f:reason": {}
            "f:status": {}
            "f:type": {}
          "k:{\"type\":\"Propagated\"}":
            ".": {}
            "f:lastTransitionTime": {}
            "f:lastUpdateTime": {}
            "f:message": {}
            "f:reason": {}
            "f:status": {}
            "f:type": {}
        "f:observedGeneration": {}
        "f:readyReplicas": {}
        "f:replicas": {}
        "f:unavailableReplicas": {}
        "f:updatedReplicas": {}
    manager: federate
    operation: Update
    subresource: status
    time: "2026-12-25T14:45:26Z"
  name: web
  namespace: shop
  resourceVersion: "962"
  uid: 3dc077cc-f534-47a1-a67b-78772b94cda3
spec:
  progressDeadlineSeconds: 600
  replicas: 3
  revisionHistoryLimit: 10
  selector:
    matchLabels:
      app: web
  strategy:
    rollingUpdate:
      maxSurge: 25%
      maxUnavailable: 25%
    type: RollingUpdate
  template:
    metadata:
      labels:
        app: web
    spec:
      containers:
      - image: web:2
        imagePullPolicy: IfNotPresent
        name: web
        resources: {}
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
      dnsPolicy: ClusterFirst
      restartPolicy: Always
      schedulerName: default-scheduler
      securityContext: {}
      terminationGracePeriodSeconds: 30
status:
  availableReplicas: 2
  conditions:
  - lastTransitionTime: "2026-12-25T14:45:20Z"
    lastUpdateTime: "2026-12-25T14:45:20Z"
    message: Too few replicas are available.
    reason: MinimumReplicasUnavailable
    status: "False"
    type: Available
  - lastTransitionTime: "2026-12-25T14:45:26Z"
    lastUpdateTime: "2026-12-25T14:45:26Z"
    message: "Offline, and not counted: member-2."
    reason: Offline
    status: "True"
    type: MembersOffline
  - lastTransitionTime: "2026-12-25T14:44:35Z"
    lastUpdateTime: "2026-12-25T14:45:20Z"
    message: The rollout is not complete.
    reason: ReplicaSetUpdated
    status: "True"
    type: Progressing
  - lastTransitionTime: "2026-12-25T14:45:26Z"
    lastUpdateTime: "2026-12-25T14:45:26Z"
    message: Every member that is online has this revision.
    reason: InSync
    status: "True"
    type: Propagated
  observedGeneration: 7
  readyReplicas: 2
  replicas: 2
  unavailableReplicas: 1
  updatedReplicas: 2
