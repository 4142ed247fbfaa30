#!/usr/bin/env bash
# The `ready` hook. It runs only after the wipe, again and again until it exits 0.
# k3s turns the new system away until the old one's record and password are gone, and the new system keeps trying.
set -euo pipefail

node=${REKINDLE_SERVER_NAME,,}
password=$node.node-password.k3s

not_yet() {
    echo "$1" >&2
    exit 1
}

note=$(kubectl --namespace kube-system get configmap "rekindle.$node" \
    --output 'jsonpath={.data.uid}|{.data.boot_id}|{.data.password_uid}')
IFS='|' read -r old_uid old_boot_id old_password_uid <<<"$note"

record=$(kubectl get node "$node" --ignore-not-found \
    --output 'jsonpath={.metadata.uid}|{.status.nodeInfo.bootID}|{.status.conditions[?(@.type=="Ready")].status}')
IFS='|' read -r uid boot_id ready <<<"$record"

# The old record stays Ready for a while. If the old kubelet registered again, only its boot id gives it away.
if [[ -n $uid && $uid == "$old_uid" ]] || [[ -n $boot_id && $boot_id == "$old_boot_id" ]]; then
    # For a server, k3s keeps the record until it has removed the etcd member.
    kubectl delete node "$node" --ignore-not-found --wait=false
    not_yet "the old record of $node is being removed"
fi

# Only now, or the new kubelet could get in and take over the old record just before that is deleted.
password_uid=$(kubectl --namespace kube-system get secret "$password" --ignore-not-found --output 'jsonpath={.metadata.uid}')
if [[ -n $password_uid && $password_uid == "$old_password_uid" ]]; then
    kubectl --namespace kube-system delete secret "$password" --ignore-not-found
fi

[[ -n $uid ]] || not_yet "$node has not joined"
[[ $ready == True ]] || not_yet "$node has joined, but is not Ready"
