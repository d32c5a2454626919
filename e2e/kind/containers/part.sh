# The part of e2e/kind/run with real kubelets: the chart at its default replica counts, and two members.
# The hub dials real-1. It cannot reach real-2, which has an agent.
# shellcheck shell=bash disable=SC2154

# Lets the pods of one member reach those of another, as a cluster set needs.
route() {
  local pods=10.$((200 + $2)).0.0/16
  docker exec "$(node "real-$1")" ip route add "$pods" via "$(address "real-$2")"
}

# Drops every connection that the host cluster opens to a member, as a NAT in front of that member would.
refuse_host() {
  docker exec "$(node "$1")" iptables --table mangle --insert PREROUTING --source "$(address host)" \
    --match conntrack --ctstate NEW --jump DROP
}

test_containers() {
  local number filters=("${@:-containers::}") fixture=federate-fixture:$prefix
  mkdir "$work/fixture"
  cp "$built/examples/fixture" "$work/fixture"
  docker build --quiet --file e2e/kind/containers/Dockerfile --build-arg "BASE=$image" --tag "$fixture" "$work/fixture"
  images=("$fixture" "${images[@]}")

  create_namespace hub
  write_values e2e/kind/containers/values.yaml 30043 30053
  sed -e "s|@HOST@|$(address host)|" e2e/kind/containers/tunnel.yaml >"$work/tunnel.yaml"
  helm install hub deploy/chart --namespace hub --wait --timeout 10m \
    --values "$work/values.yaml" --values "$work/gateway.yaml" --values "$work/tunnel.yaml"
  await_hub hub

  for number in 1 2; do
    sed -e "s|@PODS@|10.$((200 + number)).0.0/16|" e2e/kind/containers/member.yaml >"$work/real-$number.yaml"
  done
  create real-1 real-2
  route 1 2
  route 2 1
  kind load docker-image --name "$prefix-real-1" "$fixture"
  kind load docker-image --name "$prefix-real-2" "$fixture" "$image"
  "$federate" join real-1 --kubeconfig "$work/hub.kubeconfig" --cluster-set kind --cluster-kubeconfig "$work/real-1.kubeconfig"
  refuse_host real-2
  "$federate" invite real-2 --kubeconfig "$work/hub.kubeconfig" --cluster-set kind | in_cluster real-2 apply --filename -
  in_cluster real-2 --namespace federate-system rollout status deployments --timeout=120s
  in_cluster hub wait clusters,clustersets --all --for=condition=Ready --timeout=120s

  export FEDERATE_KIND_DIR=$work FEDERATE_KIND_FIXTURE=$fixture
  # Cargo calls a run of no tests a success.
  [[ $(cargo test --workspace --test e2e -- --list "${filters[@]}") == *": test"* ]] || fail "${filters[*]} selects no test"
  # Tests that disturb the federation take turns by themselves. With a thread each, all the others run together.
  cargo test --workspace --test e2e -- --ignored --show-output --test-threads=16 "${filters[@]}"

  delete real-1
  delete real-2
  kubectl delete namespace hub
}
