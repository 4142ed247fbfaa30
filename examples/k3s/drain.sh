#!/usr/bin/env bash
# The `before` hook. Usage: drain.sh TIMEOUT
# It removes nothing but pods, because the run may still be refused, and the node must then go on working.
set -euo pipefail

timeout=$1
node=${REKINDLE_SERVER_NAME,,}
note=rekindle.$node
not_now=75

# Other servers must hold the cluster's data, and keep its quorum, while this one is away.
check_other_servers() {
    local others
    others=$(kubectl get nodes --selector node-role.kubernetes.io/etcd --field-selector "metadata.name!=$node" \
        --output 'jsonpath={range .items[*]}{.metadata.name} {.status.conditions[?(@.type=="Ready")].status}{"\n"}{end}')
    if (($(wc -l <<<"$others") < 2)); then
        echo "the cluster would not survive without $node: it needs two other servers with embedded etcd" >&2
        exit 1
    fi
    if grep -v ' True$' <<<"$others" >&2; then
        echo "another server is not Ready" >&2
        exit "$not_now"
    fi
}

drain() {
    local output
    if output=$(kubectl drain "$node" --ignore-daemonsets --delete-emptydir-data --timeout "$timeout" \
        --skip-wait-for-delete-timeout 60 2>&1); then
        return
    fi
    echo "$output" >&2
    # kubectl has one exit code for every failure.
    [[ $output == *"disruption budget"* ]] || exit 1
    # No `after` hook follows "not now".
    kubectl uncordon "$node"
    echo "a PodDisruptionBudget keeps a pod on $node" >&2
    exit "$not_now"
}

record=$(kubectl get node "$node" --ignore-not-found \
    --output 'jsonpath={.metadata.uid}|{.status.nodeInfo.bootID}|{.metadata.labels}')
IFS='|' read -r uid boot_id labels <<<"$record"

if [[ -n $uid ]]; then
    [[ ! $labels =~ \"node-role.kubernetes.io/(etcd|control-plane)\" ]] || check_other_servers
    drain
elif ! kubectl --namespace kube-system get configmap "$note" >/dev/null; then
    # With a note, an earlier rebuild removed the record. Without one, a wipe could hit a node that was never drained.
    echo "this cluster has no node $node: check KUBECONFIG, and that each node is named after its server" >&2
    exit 1
fi

# By this note replace-node.sh tells what belongs to the old system.
password_uid=$(kubectl --namespace kube-system get secret "$node.node-password.k3s" --ignore-not-found \
    --output 'jsonpath={.metadata.uid}')
kubectl --namespace kube-system create configmap "$note" --dry-run=client --output yaml \
    --from-literal "uid=$uid" --from-literal "boot_id=$boot_id" --from-literal "password_uid=$password_uid" |
    kubectl apply --filename -
