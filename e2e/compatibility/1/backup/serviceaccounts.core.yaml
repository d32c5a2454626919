---
apiVersion: v1
kind: ServiceAccount
metadata:
  annotations:
    federate.dev/placement: "{\"v\":1,\"mode\":\"duplicated\"}"
  creationTimestamp: "2026-12-25T14:44:37Z"
  finalizers:
  - federate.dev/members
  - orphan
  name: web
  namespace: shop
  resourceVersion: "803"
  uid: 429dde28-a5ad-43f9-8cc0-3fc1fe981d2f
