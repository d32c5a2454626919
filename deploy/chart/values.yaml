controller:
  # Built from deploy/Dockerfile. Empty means federate:APP_VERSION, for an image that is loaded into the nodes.
  image: ""
  replicas: 2
  # Marks this federation's copies, and cannot be changed later. Empty means generated.
  federationName: ""
  # auto, none, divided or duplicated: for objects that no policy selects and whose Namespace does not say.
  defaultPlacement: none
  # text or json.
  logFormat: text
  # More flags of `federate run`, such as --failover-after=2m.
  extraArgs: []
  # These four carry a cloud DNS provider's credentials, or a proxy's address.
  env: []
  extraVolumes: []
  extraVolumeMounts: []
  serviceAccountAnnotations: {}
  podAnnotations: {}
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}

dns:
  # none, embedded, rfc2136, aws-route53, google-clouddns or external-dns. Each value below is a --dns-… flag.
  provider: none
  zoneName: ""
  zoneId: ""
  suffix: ""
  ttl: ""
  resolvers: []
  # embedded
  nameServers: []
  service:
    type: LoadBalancer
    # Leave out TCP if the load balancer cannot serve both on one port.
    protocols: [UDP, TCP]
    annotations: {}
  # rfc2136: HOST:PORT, and a Secret whose key `tsig.key` is the output of tsig-keygen.
  server: ""
  tsigSecret: ""
  # google-clouddns
  project: ""

# The address for people and tools, which every controller serves. See docs/gateway.md.
gateway:
  # Where users reach its Service. It goes into the admin kubeconfig and the API server's certificate, which the gateway
  # serves with. Empty means apiServer.url, whose default suits a port-forward to either Service.
  url: ""
  # A load balancer must pass TCP through, since the gateway checks clients' certificates.
  service:
    type: ClusterIP
    # 0 lets the host cluster choose.
    nodePort: 0
    annotations: {}

# For members that dial in. See docs/agents.md.
tunnel:
  # Where agents reach its Service, such as https://tunnel.example.com. Empty turns the tunnel off.
  url: ""
  # A load balancer must pass TCP through, since both ends check the other's key.
  service:
    type: LoadBalancer
    # 0 lets the host cluster choose.
    nodePort: 0
    annotations: {}
  # A Secret of your own, whose key `tunnel.key` has the private key. Empty has the operator make NAME-tunnel-key.
  keySecret: ""
  # What `federate invite` names. Empty means the controller's image.
  agentImage: ""

apiServer:
  # 1.34 or later.
  image: registry.k8s.io/kube-apiserver:v1.34.3
  replicas: 2
  # Where users reach it without the gateway. It goes into direct.kubeconfig and the certificate. This one suits port-forward.
  url: https://127.0.0.1:6443
  # More host names and addresses for the certificate, the gateway's included.
  extraHosts: []
  service:
    type: ClusterIP
    # 0 lets the host cluster choose.
    nodePort: 0
    annotations: {}
  # Nothing is routed here, but each Service on the hub takes an address. The first range cannot be changed later.
  serviceRange: 10.96.0.0/16,fd00:10:96::/112
  extraArgs: []
  podAnnotations: {}
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 4Gi}

oidc:
  # Empty turns OIDC off.
  issuerUrl: ""
  clientId: ""
  usernameClaim: sub
  groupsClaim: groups
  # Put before users' and groups' names, so that the provider cannot name one of the hub's own.
  prefix: "oidc:"
  # PEM. Empty means the public roots.
  certificateAuthority: ""

audit:
  # Events go to the API server's standard output, one JSON object a line.
  enabled: false
  # The rules of an audit Policy. A level above Metadata would log the values of Secrets.
  rules:
  - level: None
    resources: [{group: coordination.k8s.io, resources: [leases]}]
  - level: Metadata
    verbs: [create, update, patch, delete, deletecollection]
  - level: Metadata
    resources: [{group: "", resources: [secrets]}]

controllerManager:
  image: registry.k8s.io/kube-controller-manager:v1.34.3
  # While it is down, deletions wait.
  replicas: 1
  extraArgs: []
  podAnnotations: {}
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}

etcd:
  image: registry.k8s.io/etcd:3.6.5-0
  # 1, 3 or 5. This and the storage are fixed at install.
  replicas: 3
  storage:
    # The database may take two fifths of this, up to 8Gi.
    size: 8Gi
    # Empty means the host cluster's default.
    className: ""
  extraArgs: []
  podAnnotations: {}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  # With endpoints, the chart runs no etcd.
  external:
    endpoints: []
    # A Secret with ca.crt, tls.crt and tls.key.
    secret: ""
    prefix: /federate

# It makes the keys, renews certificates and maintains etcd. It runs the controller's image.
operator:
  podAnnotations: {}
  # The init containers have these too.
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}

certificates:
  # They are renewed in the last third of this time.
  days: 365
  # Change it to have the operator renew them now.
  generation: 1
  # The operator issues the certificates of each authority, unless one of its two values is set. It always issues the
  # gateway's client certificate, from an authority of its own.
  hub:
    # Your own Secrets: PREFIX-apiserver, PREFIX-admin, PREFIX-controller and PREFIX-controller-manager.
    # PREFIX-apiserver must also be valid for NAME-gateway.NAMESPACE.svc and the host of gateway.url.
    secretPrefix: ""
    # A CA issuer of cert-manager, such as {name: hub-ca, kind: Issuer}.
    issuerRef: {}
  # etcd's authority is fixed at install.
  etcd:
    # PREFIX-etcd and PREFIX-etcd-client.
    secretPrefix: ""
    issuerRef: {}

# For the init containers of etcd and the API server. Empty means the controller's, so a new one restarts those pods too.
initImage: ""

# These apply to every pod.
imagePullPolicy: IfNotPresent
imagePullSecrets: []
nodeSelector: {}
tolerations: []
priorityClassName: ""
# Set these to null where the host cluster assigns them.
runAs:
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
