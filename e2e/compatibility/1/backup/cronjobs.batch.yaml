---
apiVersion: batch/v1
kind: CronJob
metadata:
  annotations:
    federate.dev/placement: "{\"v\":1,\"mode\":\"divided\",\"hosts\":[\"member-1\"],\"split\":{\"member-1\":1},\"manual\":true}"
  creationTimestamp: "2026-12-25T14:44:38Z"
  finalizers:
  - federate.dev/members
  - orphan
  generation: 1
  managedFields:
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
    time: "2026-12-25T14:44:38Z"
  - apiVersion: batch/v1
    fieldsType: FieldsV1
    fieldsV1:
      "f:spec":
        "f:concurrencyPolicy": {}
        "f:failedJobsHistoryLimit": {}
        "f:jobTemplate":
          "f:metadata":
            "f:name": {}
          "f:spec":
            "f:template":
              "f:spec":
                "f:containers":
                  "k:{\"name\":\"nightly\"}":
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
        "f:schedule": {}
        "f:successfulJobsHistoryLimit": {}
        "f:suspend": {}
    manager: kubectl-create
    operation: Update
    time: "2026-12-25T14:44:38Z"
  name: nightly
  namespace: shop
  resourceVersion: "819"
  uid: 115f33be-0ccd-44cd-af20-256be8a84c4e
spec:
  concurrencyPolicy: Allow
  failedJobsHistoryLimit: 1
  jobTemplate:
    metadata:
      name: nightly
    spec:
      template:
        metadata: {}
        spec:
          containers:
          - image: job:1
            imagePullPolicy: IfNotPresent
            name: nightly
            resources: {}
            terminationMessagePath: /dev/termination-log
            terminationMessagePolicy: File
          dnsPolicy: ClusterFirst
          restartPolicy: OnFailure
          schedulerName: default-scheduler
          securityContext: {}
          terminationGracePeriodSeconds: 30
  schedule: 0 0 1 1 *
  successfulJobsHistoryLimit: 3
  suspend: false
status: {}
