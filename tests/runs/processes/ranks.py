"""Real processes on the loopback interface. They are forked, which saves each one's imports."""

import functools
import gc
import multiprocessing
import os
import socket
import sys
import tempfile
import traceback
from pathlib import Path
from unittest import mock

import pytest
import torch
from mmengine.config import Config
from mmengine.device import get_device

from mmswin.runs.processes import distributed

needs_fork = pytest.mark.skipif(
    sys.platform != "linux" or get_device() != "cpu",
    reason="forks, which needs Linux and no GPU in sight: set CUDA_VISIBLE_DEVICES=''",
)
needs_fsdp = pytest.mark.skipif(torch.__version__ < (2, 8), reason="this torch has no FSDP2")
WRAPPERS = [pytest.param(False, id="ddp"), pytest.param(True, id="fsdp", marks=needs_fsdp)]
# For the demo's segmentor. FSDP's time on a CPU grows with the number of parameters.
FEW_PARAMETERS = {
    "model.backbone.embed_dims": 8,
    "model.backbone.depths": (1, 1, 1),
    "model.backbone.num_heads": (1, 1, 1),
    "model.backbone.out_indices": (1, 2),
    "model.decode_head.in_channels": (16, 32),
    "model.decode_head.in_index": (0, 1),
    "model.decode_head.pool_scales": (2,),
    "model.decode_head.channels": 8,
    "model.auxiliary_head": None,
}
# The variables that each launcher sets.
_LAUNCHERS = {
    "pytorch": (("RANK", "LOCAL_RANK"), ("WORLD_SIZE",)),
    "slurm": (("SLURM_PROCID", "SLURM_LOCALID"), ("SLURM_STEP_NUM_TASKS",)),
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def in_ranks(work, *arguments, count=2, launcher="pytorch"):
    """What ``work(*arguments)`` returns in each process. With a ``count`` of 1, it is alone."""
    _import_once()
    forking, port = multiprocessing.get_context("fork"), free_port()
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, str(rank)) for rank in range(count)]
        ranks = [
            forking.Process(target=_be_rank, args=(work, arguments, launcher, n, files, port))
            for n in range(count)
        ]
        try:
            for process in ranks:
                process.start()
            for process in ranks:
                process.join(600)
        finally:
            for process in ranks:
                process.kill()
        outcomes = [
            torch.load(file, weights_only=False) if file.exists() else (None, "It hung or died.")
            for file in files
        ]
    failures = [f"Rank {n}: {failure}" for n, (_, failure) in enumerate(outcomes) if failure]
    assert not failures, "\n".join(failures)
    return [result for result, _ in outcomes]


@functools.cache
def _import_once():
    import mmdet.datasets
    import mmdet.engine
    import mmdet.evaluation
    import mmdet.models  # noqa: F401
    import mmseg.datasets
    import mmseg.engine
    import mmseg.evaluation
    import mmseg.models
    import mmseg.visualization  # noqa: F401
    import torch._dynamo
    import torch.distributed.fsdp  # noqa: F401

    import mmswin.cli
    import mmswin.config.adaptation.for_training
    import mmswin.runs.training

    with pytest.raises(SystemExit):
        mmswin.cli.main(["--version"])


def _be_rank(work, arguments, launcher, rank, files, port):
    gc.freeze()  # a collection would copy every page of the parent
    torch.set_num_threads(1)
    mock.patch("mmengine.runner.runner.collect_env", dict).start()
    try:
        if len(files) > 1:
            places, counts = _LAUNCHERS[launcher]
            os.environ.update(dict.fromkeys(places, str(rank)), SLURM_NODELIST="localhost")
            os.environ.update(dict.fromkeys(counts, str(len(files))), GLOO_SOCKET_IFNAME="lo")
            os.environ.update(SLURM_NTASKS="8")  # the whole job's, which `srun -E` passes on
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
            distributed.join(Config({"env_cfg": {"dist_cfg": {"timeout": 400}}}), "auto")
            assert torch.distributed.get_world_size() == len(files)
        outcome = work(*arguments), None
    except BaseException:
        outcome = None, traceback.format_exc()
    torch.save(outcome, files[rank])
