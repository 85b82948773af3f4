#!/usr/bin/env bash
# Trains in GPUS processes on this machine. For several, run it on each with NNODES, NODE_RANK and
# MASTER_ADDR set. PORT tells two runs on one machine apart.
set -euo pipefail

if [[ $# -lt 2 || ! $2 =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: $0 CONFIG GPUS [flags of mmswin train]" >&2
    exit 2
fi
source "$(dirname "$0")/launch.sh"
with_torchrun "$2" train.py "$1" "${@:3}"
