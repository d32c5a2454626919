---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    api-approved.kubernetes.io: unapproved, installed by federate where missing
  creationTimestamp: "2026-12-25T14:45:17Z"
  generation: 1
  labels:
    federate.dev/hub-only: "true"
  managedFields:
  - apiVersion: apiextensions.k8s.io/v1
    fieldsType: FieldsV1
    fieldsV1:
      "f:metadata":
        "f:annotations":
          ".": {}
          "f:api-approved.kubernetes.io": {}
        "f:labels":
          ".": {}
          "f:federate.dev/hub-only": {}
      "f:spec":
        "f:conversion":
          ".": {}
          "f:strategy": {}
        "f:group": {}
        "f:names":
          "f:kind": {}
          "f:listKind": {}
          "f:plural": {}
          "f:shortNames": {}
          "f:singular": {}
        "f:scope": {}
        "f:versions": {}
    manager: federate
    operation: Update
    time: "2026-12-25T14:45:17Z"
  - apiVersion: apiextensions.k8s.io/v1
    fieldsType: FieldsV1
    fieldsV1:
      "f:status":
        "f:acceptedNames":
          "f:kind": {}
          "f:listKind": {}
          "f:plural": {}
          "f:shortNames": {}
          "f:singular": {}
        "f:conditions":
          "k:{\"type\":\"Established\"}":
            ".": {}
            "f:lastTransitionTime": {}
            "f:message": {}
            "f:reason": {}
            "f:status": {}
            "f:type": {}
          "k:{\"type\":\"NamesAccepted\"}":
            ".": {}
            "f:lastTransitionTime": {}
            "f:message": {}
            "f:reason": {}
            "f:status": {}
            "f:type": {}
    manager: kube-apiserver
    operation: Update
    subresource: status
    time: "2026-12-25T14:45:17Z"
  name: serviceexports.multicluster.x-k8s.io
  resourceVersion: "948"
  uid: 64de005a-09b7-4f7d-a013-c3ce18602f61
spec:
  conversion:
    strategy: None
  group: multicluster.x-k8s.io
  names:
    kind: ServiceExport
    listKind: ServiceExportList
    plural: serviceexports
    shortNames:
    - svcex
    - svcexport
    singular: serviceexport
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Valid")].reason
      name: Valid
      type: string
    - jsonPath: .status.conditions[?(@.type=="Conflict")].reason
      name: Conflict
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              exportedAnnotations:
                additionalProperties:
                  type: string
                type: object
              exportedLabels:
                additionalProperties:
                  type: string
                type: object
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        type: object
    served: true
    storage: false
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Valid")].reason
      name: Valid
      type: string
    - jsonPath: .status.conditions[?(@.type=="Conflict")].reason
      name: Conflict
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        properties:
          spec:
            properties:
              exportedAnnotations:
                additionalProperties:
                  type: string
                type: object
              exportedLabels:
                additionalProperties:
                  type: string
                type: object
            type: object
          status:
            properties:
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
status:
  acceptedNames:
    kind: ServiceExport
    listKind: ServiceExportList
    plural: serviceexports
    shortNames:
    - svcex
    - svcexport
    singular: serviceexport
  conditions:
  - lastTransitionTime: "2026-12-25T14:45:17Z"
    message: no conflicts found
    reason: NoConflicts
    status: "True"
    type: NamesAccepted
  - lastTransitionTime: "2026-12-25T14:45:17Z"
    message: the initial names have been accepted
    reason: InitialNamesAccepted
    status: "True"
    type: Established
  storedVersions:
  - v1beta1
