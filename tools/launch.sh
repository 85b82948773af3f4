# What the dist_ and slurm_ scripts share. Both functions replace the shell, so that a signal reaches
# the launcher and the run is saved.
tools=$(dirname "${BASH_SOURCE[0]}")

# with_torchrun PROCESSES SCRIPT ARGUMENTS...
with_torchrun() {
    if [[ ${NNODES:-1} != 1 && (-z ${NODE_RANK:-} || -z ${MASTER_ADDR:-}) ]]; then
        echo "error: NNODES=$NNODES also needs NODE_RANK, counted from 0, and MASTER_ADDR, the" \
            "address of node 0. Without them, each node waits for the others." >&2
        exit 2
    fi
    OMP_NUM_THREADS=${OMP_NUM_THREADS:-1} exec "${PYTHON:-python}" -m torch.distributed.run \
        --nnodes "${NNODES:-1}" --node-rank "${NODE_RANK:-0}" --nproc-per-node "$1" \
        --master-addr "${MASTER_ADDR:-127.0.0.1}" --master-port "${PORT:-${MASTER_PORT:-29500}}" \
        -- "$tools/$2" "${@:3}" --launcher pytorch
}

# with_srun PARTITION JOB_NAME SCRIPT ARGUMENTS...
with_srun() {
    local gpus=${GPUS:-8}
    local per_node=${GPUS_PER_NODE:-$((gpus < 8 ? gpus : 8))}
    set -f  # SRUN_ARGS is split into words, but is no pattern
    MASTER_PORT=${PORT:-${MASTER_PORT:-29500}} exec srun --partition "$1" --job-name "$2" \
        --gres "gpu:$per_node" --ntasks "$gpus" --ntasks-per-node "$per_node" \
        --cpus-per-task "${CPUS_PER_TASK:-5}" --kill-on-bad-exit=1 ${SRUN_ARGS:-} \
        "${PYTHON:-python}" -u "$tools/$3" "${@:4}" --launcher slurm
}
