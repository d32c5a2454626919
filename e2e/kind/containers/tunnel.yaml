# The tunnel's values. They have a file of their own, since a test gives the others to a chart that has no tunnel.
tunnel:
  url: https://@HOST@:30063
  service: {type: NodePort, nodePort: 30063}
