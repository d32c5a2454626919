# A member that behaves as the sandbox's do. `part.sh` fills in the words between at signs.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
networking:
  # Only the control plane runs for real, and it uses the node's network.
  disableDefaultCNI: true
  kubeProxyMode: none
  # Distinct ranges, so that an address copied from another cluster is refused.
  serviceSubnet: "@SERVICES@"
nodes:
- role: control-plane
  extraMounts:
  - {hostPath: "@CONFIG@", containerPath: /etc/federate-e2e, readOnly: true}
  - {hostPath: "@AUDIT@", containerPath: /var/log/federate-e2e}
  # kind writes kubeadm's v1beta3 before Kubernetes 1.36. Later, extraArgs is a list.
  kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    apiServer:
      extraArgs:
        # No pod can answer a webhook, and no controller would lift a new node's not-ready taint.
        disable-admission-plugins: MutatingAdmissionWebhook,ValidatingAdmissionWebhook,TaintNodesByCondition
        egress-selector-config-file: /etc/federate-e2e/egress.yaml
        audit-policy-file: /etc/federate-e2e/audit-policy.yaml
        audit-log-path: /var/log/federate-e2e/@NAME@-audit.log
      extraVolumes:
      - {name: e2e-config, hostPath: /etc/federate-e2e, mountPath: /etc/federate-e2e, readOnly: true}
      - {name: e2e-audit, hostPath: /var/log/federate-e2e, mountPath: /var/log/federate-e2e}
    controllerManager:
      extraArgs:
        # Simulated nodes send no heartbeats, so the node lifecycle controller would evict their pods.
        controllers: "*,bootstrapsigner,tokencleaner,-nodelifecycle"
        kube-api-qps: "500"
        kube-api-burst: "1000"
