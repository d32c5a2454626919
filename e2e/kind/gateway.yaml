# The gateway's values. They have a file of their own, since a test gives the others to a chart that has no gateway.
gateway:
  url: https://@HOST@:@PORT@
  service: {type: NodePort, nodePort: @PORT@}
