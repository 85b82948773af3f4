#!/usr/bin/env bash
# Evaluates in GPUS processes on this machine. It reads the same variables as dist_train.sh.
set -euo pipefail

if [[ $# -lt 3 || ! $3 =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: $0 CONFIG CHECKPOINT GPUS [flags of mmswin test]" >&2
    exit 2
fi
source "$(dirname "$0")/launch.sh"
with_torchrun "$3" test.py "$1" "$2" "${@:4}"
