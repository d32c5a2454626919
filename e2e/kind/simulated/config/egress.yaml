# A simulated address may be a real host, so what is meant for a node, pod or Service goes nowhere.
apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
- name: cluster
  connection:
    proxyProtocol: HTTPConnect
    transport:
      uds: {udsName: /dev/null/nodes-are-simulated}
