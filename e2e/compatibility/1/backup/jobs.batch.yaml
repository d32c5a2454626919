---
apiVersion: batch/v1
kind: Job
metadata:
  annotations:
    federate.dev/placement: "{\"v\":1,\"mode\":\"divided\",\"hosts\":[\"member-2\"],\"runs\":{\"member-2\":{\"parallelism\":1,\"completions\":1,\"uid\":\"3b1f6a8e-f7a4-425e-b536-99e0ab766096\",\"end\":{\"succeeded\":1,\"failed\":0}}},\"runsOf\":\"cd068056-f6de-4684-8b74-a44f6c2242d6\"}"
  creationTimestamp: "2026-12-25T14:44:38Z"
  finalizers:
  - federate.dev/members
  - orphan
  generation: 1
  labels:
    batch.kubernetes.io/controller-uid: cd068056-f6de-4684-8b74-a44f6c2242d6
    batch.kubernetes.io/job-name: once
    controller-uid: cd068056-f6de-4684-8b74-a44f6c2242d6
    job-name: once
  managedFields:
  - apiVersion: batch/v1
    fieldsType: FieldsV1
    fieldsV1:
      "f:spec":
        "f:backoffLimit": {}
        "f:completionMode": {}
        "f:completions": {}
        "f:manualSelector": {}
        "f:parallelism": {}
        "f:podReplacementPolicy": {}
        "f:suspend": {}
        "f:template":
          "f:spec":
            "f:containers":
              "k:{\"name\":\"once\"}":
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
    manager: kubectl-create
    operation: Update
    time: "2026-12-25T14:44:38Z"
  - apiVersion: batch/v1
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
    time: "2026-12-25T14:44:40Z"
  - apiVersion: batch/v1
    fieldsType: FieldsV1
    fieldsV1:
      "f:status":
        "f:completionTime": {}
        "f:conditions": {}
        "f:startTime": {}
        "f:succeeded": {}
    manager: federate
    operation: Update
    subresource: status
    time: "2026-12-25T14:44:40Z"
  name: once
  namespace: shop
  resourceVersion: "903"
  uid: cd068056-f6de-4684-8b74-a44f6c2242d6
spec:
  backoffLimit: 6
  completionMode: NonIndexed
  completions: 1
  manualSelector: false
  parallelism: 1
  podReplacementPolicy: TerminatingOrFailed
  selector:
    matchLabels:
      batch.kubernetes.io/controller-uid: cd068056-f6de-4684-8b74-a44f6c2242d6
  suspend: false
  template:
    metadata:
      labels:
        batch.kubernetes.io/controller-uid: cd068056-f6de-4684-8b74-a44f6c2242d6
        batch.kubernetes.io/job-name: once
        controller-uid: cd068056-f6de-4684-8b74-a44f6c2242d6
        job-name: once
    spec:
      containers:
      - image: job:1
        imagePullPolicy: IfNotPresent
        name: once
        resources: {}
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
      dnsPolicy: ClusterFirst
      restartPolicy: Never
      schedulerName: default-scheduler
      securityContext: {}
      terminationGracePeriodSeconds: 30
status:
  completionTime: "2026-12-25T14:44:40Z"
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2026-12-25T14:44:40Z"
    message: Every member's part is complete.
    reason: CompletionsReached
    status: "True"
    type: Complete
  - lastProbeTime: null
    lastTransitionTime: "2026-12-25T14:44:39Z"
    message: Every member that is online has this revision.
    reason: InSync
    status: "True"
    type: Propagated
  - lastProbeTime: null
    lastTransitionTime: "2026-12-25T14:44:40Z"
    message: Every member's part is complete.
    reason: CompletionsReached
    status: "True"
    type: SuccessCriteriaMet
  startTime: "2026-12-25T14:44:39Z"
  succeeded: 1
