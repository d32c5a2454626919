# A kubelet that restarts registers its Node again.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-real-node}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [CREATE]}
  validations:
  - expression: "!object.metadata.name.endsWith('-control-plane')"
    message: this member has only simulated nodes
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-real-node}
spec: {policyName: no-real-node, validationActions: [Deny]}
