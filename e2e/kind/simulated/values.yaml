# What the suite needs of the chart. `run` fills in the words between at signs.
controller:
  image: "@IMAGE@"
  defaultPlacement: auto
  replicas: 1
dns:
  provider: embedded
  zoneName: federate.test
  service: {type: NodePort}
apiServer:
  # One, so that one log has every write in order.
  replicas: 1
  url: https://@HOST@:@PORT@
  service: {type: NodePort, nodePort: @PORT@}
audit:
  enabled: true
  rules:
  - level: None
    resources: [{group: coordination.k8s.io, resources: [leases]}]
  - level: Metadata
    verbs: [create, update, patch, delete, deletecollection]
etcd:
  replicas: 1
  extraArgs: [--unsafe-no-fsync]
