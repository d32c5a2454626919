# The part of e2e/kind/run with simulated nodes: the e2e suite, on three members and a chart that was only rendered.
# shellcheck shell=bash disable=SC2154

helpers=()

# Replaces a member's real Node with simulated ones. Its static pods keep running, and no test's pod can reach its kubelet.
simulate_nodes() {
  local name=member-$1 real tries=0
  real=$(node "$name")
  in_cluster "$name" apply --filename e2e/kind/simulated/no-real-node.yaml
  until [[ $(in_cluster "$name" create --dry-run=server --filename - 2>&1 \
    <<<'{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "another-control-plane"}}') == *"only simulated"* ]]; do
    ((++tries < 100)) || fail "$name does not enforce the policy no-real-node"
    sleep 0.2
  done
  in_cluster "$name" delete node "$real"
  in_cluster "$name" delete pods --all-namespaces --field-selector "spec.nodeName=$real" --force --wait=false
  # Its provisioner no longer runs, and the tests expect no default class.
  in_cluster "$name" delete storageclass standard

  "$federate" simulate-nodes --member "$1" --kubeconfig "$work/$name.kubeconfig" &>"$work/logs/$name-nodes.log" &
  helpers+=($!)
  in_cluster "$name" wait "node/$name-node-2" --for=create --timeout=60s
}

test_simulated() {
  local number helper dns_port
  create_namespace rendered
  write_values e2e/kind/simulated/values.yaml 30045 30055
  helm template hub deploy/chart --namespace rendered --values "$work/values.yaml" --values "$work/gateway.yaml" |
    kubectl apply --filename -
  await_hub rendered
  dns_port=$(kubectl --namespace rendered get service hub-dns --output 'jsonpath={.spec.ports[0].nodePort}')

  kubectl --namespace rendered logs --follow --tail=-1 --selector app.kubernetes.io/component=controller \
    >"$work/logs/controller.log" &
  helpers+=($!)
  kubectl --namespace rendered logs --follow deployment/hub-apiserver --container apiserver \
    > >(grep --line-buffered '^{"kind":"Event"' >"$work/logs/hub-audit.log") &
  helpers+=($!)

  for number in 1 2 3; do
    # The API server would make it as root, for root alone to read.
    touch "$work/logs/member-$number-audit.log"
    sed -e "s|@NAME@|member-$number|; s|@SERVICES@|10.$((96 + number)).0.0/16|" \
      -e "s|@CONFIG@|$PWD/e2e/kind/simulated/config|; s|@AUDIT@|$work/logs|" \
      e2e/kind/simulated/member.yaml >"$work/member-$number.yaml"
  done
  create member-{1,2,3}
  for number in 1 2 3; do
    simulate_nodes "$number"
    "$federate" join "member-$number" --kubeconfig "$work/hub.kubeconfig" \
      --cluster-kubeconfig "$work/member-$number.kubeconfig"
  done
  in_cluster hub wait clusters --all --for=condition=Ready --timeout=120s

  # The hub serves every test, and each command gives up on it after a few seconds.
  docker update --cpu-shares 8192 "$(node host)"
  export RUST_TEST_THREADS=4
  export FEDERATE_E2E_HUB=$work/direct.kubeconfig
  export FEDERATE_E2E_MEMBERS=$work/member-1.kubeconfig:$work/member-2.kubeconfig:$work/member-3.kubeconfig
  export FEDERATE_E2E_AUDIT_LOGS=$work/logs
  export FEDERATE_E2E_CONTROLLER_LOG=$work/logs/controller.log
  FEDERATE_E2E_DNS=$(address host):$dns_port e2e/support/run-external "$@"

  # Tests of silence pass on a log that has stopped.
  for helper in "${helpers[@]}"; do
    kill -0 "$helper" || fail "a simulator or a log's stream ended during the tests, so their result is void"
  done
}
