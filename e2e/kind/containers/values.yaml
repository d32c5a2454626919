# `run` fills in the words between at signs. Low requests leave a small machine room for two releases.
controller:
  image: "@IMAGE@"
  federationName: kind
  defaultPlacement: auto
  resources: {requests: {cpu: 20m}}
dns:
  provider: embedded
  zoneName: federate.test
  ttl: 5s
  service: {type: NodePort}
apiServer:
  url: https://@HOST@:@PORT@
  service: {type: NodePort, nodePort: @PORT@}
  resources: {requests: {cpu: 50m}}
# Nothing answers there. The API server must take the configuration all the same.
oidc: {issuerUrl: "https://127.0.0.1:1", clientId: hub}
controllerManager:
  resources: {requests: {cpu: 10m}}
etcd:
  # Small enough for a test to fill.
  storage: {size: 100Mi}
  resources: {requests: {cpu: 20m}}
