#!/usr/bin/env bash
# The `after` hook. It also runs when a run ends without a wipe, and then puts the old node back to work.
set -euo pipefail

node=${REKINDLE_SERVER_NAME,,}

record=$(kubectl get node "$node" --ignore-not-found --output name)
[[ -z $record ]] || kubectl uncordon "$node"
