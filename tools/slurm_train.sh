#!/usr/bin/env bash
# Trains on a Slurm cluster, in one task for each GPU. It reads GPUS (8 in all), GPUS_PER_NODE (8),
# CPUS_PER_TASK (5), PORT and SRUN_ARGS.
set -euo pipefail

if [[ $# -lt 4 || $4 == -* ]]; then
    echo "usage: $0 PARTITION JOB_NAME CONFIG WORK_DIR [flags of mmswin train]" >&2
    exit 2
fi
source "$(dirname "$0")/launch.sh"
with_srun "$1" "$2" train.py "$3" --work-dir "$4" "${@:5}"
