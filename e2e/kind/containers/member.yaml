# A member with a real kubelet. `part.sh` fills in the words between at signs.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
networking:
  # Distinct ranges, so that members can route to each other's pods.
  podSubnet: "@PODS@"
