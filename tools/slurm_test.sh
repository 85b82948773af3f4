#!/usr/bin/env bash
# Evaluates on a Slurm cluster. It reads the same variables as slurm_train.sh.
set -euo pipefail

if [[ $# -lt 4 || $4 == -* ]]; then
    echo "usage: $0 PARTITION JOB_NAME CONFIG CHECKPOINT [flags of mmswin test]" >&2
    exit 2
fi
source "$(dirname "$0")/launch.sh"
with_srun "$1" "$2" test.py "$3" "$4" "${@:5}"
