---
apiVersion: apps/v1
kind: ReplicaSet
metadata:
  annotations:
    deployment.kubernetes.io/revision: "1"
    federate.dev/revision-of: web
  creationTimestamp: "2026-12-25T14:44:35Z"
  generation: 2
  labels:
    app: web
    federate.dev/hub-only: "true"
    pod-template-hash: 22f4ac8cab
  managedFields:
  - apiVersion: apps/v1
    fieldsType: FieldsV1
    fieldsV1:
      "f:metadata":
        "f:annotations":
          ".": {}
          "f:deployment.kubernetes.io/revision": {}
          "f:federate.dev/revision-of": {}
        "f:labels":
          ".": {}
          "f:app": {}
          "f:federate.dev/hub-only": {}
          "f:pod-template-hash": {}
        "f:ownerReferences":
          ".": {}
          "k:{\"uid\":\"3dc077cc-f534-47a1-a67b-78772b94cda3\"}": {}
      "f:spec":
        "f:replicas": {}
        "f:selector": {}
        "f:template":
          "f:metadata":
            "f:labels":
              ".": {}
              "f:app": {}
              "f:pod-template-hash": {}
          "f:spec":
            "f:containers":
              "k:{\"name\":\"web\"}":
                ".": {}
                "f:image": {}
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
    manager: federate
    operation: Update
    time: "2026-12-25T14:44:39Z"
  - apiVersion: apps/v1
    fieldsType: FieldsV1
    fieldsV1:
      "f:status":
        "f:replicas": {}
    manager: federate
    operation: Update
    subresource: status
    time: "2026-12-25T14:44:39Z"
  name: web-22f4ac8cab
  namespace: shop
  ownerReferences:
  - apiVersion: apps/v1
    blockOwnerDeletion: true
    controller: true
    kind: Deployment
    name: web
    uid: 3dc077cc-f534-47a1-a67b-78772b94cda3
  resourceVersion: "859"
  uid: 58a91561-7ff8-4fa1-8ccc-b5207915c5dc
spec:
  replicas: 0
  selector:
    matchLabels:
      app: web
      pod-template-hash: 22f4ac8cab
  template:
    metadata:
      labels:
        app: web
        pod-template-hash: 22f4ac8cab
    spec:
      containers:
      - image: web:1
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
  replicas: 0
---
apiVersion: apps/v1
kind: ReplicaSet
metadata:
  annotations:
    deployment.kubernetes.io/revision: "2"
    federate.dev/revision-of: web
  creationTimestamp: "2026-12-25T14:44:39Z"
  generation: 1
  labels:
    app: web
    federate.dev/hub-only: "true"
    pod-template-hash: ae5b2ca6b3
  managedFields:
  - apiVersion: apps/v1
    fieldsType: FieldsV1
    fieldsV1:
      "f:metadata":
        "f:annotations":
          ".": {}
          "f:deployment.kubernetes.io/revision": {}
          "f:federate.dev/revision-of": {}
        "f:labels":
          ".": {}
          "f:app": {}
          "f:federate.dev/hub-only": {}
          "f:pod-template-hash": {}
        "f:ownerReferences":
          ".": {}
          "k:{\"uid\":\"3dc077cc-f534-47a1-a67b-78772b94cda3\"}": {}
      "f:spec":
        "f:replicas": {}
        "f:selector": {}
        "f:template":
          "f:metadata":
            "f:labels":
              ".": {}
              "f:app": {}
              "f:pod-template-hash": {}
          "f:spec":
            "f:containers":
              "k:{\"name\":\"web\"}":
                ".": {}
                "f:image": {}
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
    manager: federate
    operation: Update
    time: "2026-12-25T14:44:39Z"
  - apiVersion: apps/v1
    fieldsType: FieldsV1
    fieldsV1:
      "f:status":
        "f:replicas": {}
    manager: federate
    operation: Update
    subresource: status
    time: "2026-12-25T14:45:20Z"
  name: web-ae5b2ca6b3
  namespace: shop
  ownerReferences:
  - apiVersion: apps/v1
    blockOwnerDeletion: true
    controller: true
    kind: Deployment
    name: web
    uid: 3dc077cc-f534-47a1-a67b-78772b94cda3
  resourceVersion: "952"
  uid: 6225fa66-27fa-4a04-af6b-eccdcc1b374e
spec:
  replicas: 3
  selector:
    matchLabels:
      app: web
      pod-template-hash: ae5b2ca6b3
  template:
    metadata:
      labels:
        app: web
        pod-template-hash: ae5b2ca6b3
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
  replicas: 0
