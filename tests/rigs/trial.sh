#!/bin/bash
# The start of each script that under-systemd.sh runs. Source it.
set -euo pipefail
[ "$(cat /run/systemd/container)" = trial ] || { echo "$0: run it through under-systemd.sh" >&2; exit 2; }
export HADOOP_CONF_DIR=/etc/mohair
trap 'echo "failed at line $LINENO: $BASH_COMMAND"' ERR

step() { printf '%s (at %d s)\n' "$1" "$SECONDS"; }
eventually() {
    local deadline=$((SECONDS + 300))
    until "$@"; do
        [ $SECONDS -lt $deadline ] || { echo "gave up waiting for: $*"; return 1; }
        sleep 0.5
    done
}
