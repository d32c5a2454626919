---
apiVersion: v1
kind: Service
metadata:
  annotations:
    federate.dev/placement: "{\"v\":1,\"mode\":\"duplicated\"}"
  creationTimestamp: "2026-12-25T14:44:36Z"
  finalizers:
  - federate.dev/members
  - orphan
  labels:
    app: web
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
    time: "2026-12-25T14:44:36Z"
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      "f:metadata":
        "f:labels":
          ".": {}
          "f:app": {}
      "f:spec":
        "f:allocateLoadBalancerNodePorts": {}
        "f:externalTrafficPolicy": {}
        "f:internalTrafficPolicy": {}
        "f:ports":
          ".": {}
          "k:{\"port\":80,\"protocol\":\"TCP\"}":
            ".": {}
            "f:port": {}
            "f:protocol": {}
            "f:targetPort": {}
        "f:selector": {}
        "f:sessionAffinity": {}
        "f:type": {}
    manager: kubectl-expose
    operation: Update
    time: "2026-12-25T14:44:36Z"
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      "f:status":
        "f:loadBalancer":
          "f:ingress": {}
    manager: federate
    operation: Update
    subresource: status
    time: "2026-12-25T14:44:37Z"
  name: web
  namespace: shop
  resourceVersion: "796"
  uid: 04563db9-6d8b-4249-9052-e1586a82fd22
spec:
  allocateLoadBalancerNodePorts: true
  clusterIP: "10.96.48.81"
  clusterIPs:
  - "10.96.48.81"
  externalTrafficPolicy: Cluster
  internalTrafficPolicy: Cluster
  ipFamilies:
  - IPv4
  ipFamilyPolicy: SingleStack
  ports:
  - nodePort: 31322
    port: 80
    protocol: TCP
    targetPort: 80
  selector:
    app: web
  sessionAffinity: None
  type: LoadBalancer
status:
  loadBalancer:
    ingress:
    - ip: "192.0.2.1"
      ipMode: VIP
    - ip: "198.51.100.1"
      ipMode: VIP
