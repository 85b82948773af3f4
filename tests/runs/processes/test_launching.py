"""The scripts that start several processes, and how each process finds its place."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from mmswin import launchers
from tests.helpers import ROOT, quick_start, run
from tests.runs.processes.ranks import free_port

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="runs shell scripts")
CONFIG = "upernet_swin-micro_shapes"
ON_CPU = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}


@pytest.mark.slow
def test_two_nodes_make_one_run_with_one_console(scenes, tmp_path):
    options = [f"data_root={scenes}", "train_cfg.max_iters=2", "model.backbone.depths=(1,1,1,1)"]
    command = [ROOT / "tools/dist_train.sh", CONFIG, "1", "--work-dir", "a run"]
    env = os.environ | ON_CPU | quick_start(ROOT) | {"PYTHON": sys.executable, "PORT": free_port()}
    nodes = [
        subprocess.Popen(
            [*command, "--cfg-options", *options],
            env={**env, "NNODES": "2", "NODE_RANK": rank, "MASTER_ADDR": "127.0.0.1"},
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank in "01"
    ]
    try:
        first, second = (node.communicate(timeout=900)[0] for node in nodes)
    finally:
        for node in nodes:
            node.terminate()
    assert [node.returncode for node in nodes] == [0, 0], first + second
    assert "An update here has 8 images, but the recipe was tuned for 4" in first
    assert first.count("Checkpoint: a run/iter_2.pth") == 1
    assert not any(word in second for word in ("mmengine", "warning:", "Checkpoint"))
    assert len(list(tmp_path.glob("a run/*/*.log"))) == 1


def arguments_of(program, tmp_path, script, *arguments, **env):
    """What a script passes to a stand-in for ``program``."""
    stand_in = tmp_path / program
    stand_in.write_text(
        f"#!{sys.executable} -S\nimport json, os, sys\n"
        "print(json.dumps([os.environ.get('MASTER_PORT'), *sys.argv[1:]]))"
    )
    stand_in.chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHON": "python", **env}
    return json.loads(run(ROOT / "tools" / script, *arguments, env=env).stdout)


def test_dist_test_hands_its_arguments_on(tmp_path):
    from torch.distributed.run import parse_args

    flags = ["--cfg-options", "a=[1, 2]", "--data", "*"]
    found = arguments_of("python", tmp_path, "dist_test.sh", "c.py", "w.pth", "4", *flags, PORT="7")
    assert found[1:3] == ["-m", "torch.distributed.run"]
    parsed = parse_args(found[3:])
    assert (parsed.nproc_per_node, parsed.master_port) == ("4", 7)
    assert Path(parsed.training_script) == ROOT / "tools/test.py"
    assert parsed.training_script_args == ["c.py", "w.pth", *flags, "--launcher", "pytorch"]


@pytest.mark.parametrize(("name", "last"), [("train", ["--work-dir", "a b"]), ("test", ["a b"])])
def test_slurm_gets_one_task_for_each_gpu(tmp_path, name, last):
    env = {"GPUS": "16", "SRUN_ARGS": "--time 90", "PORT": "7"}
    given = ["long", "my job", "c.py", "a b", "--amp"]
    assert arguments_of("srun", tmp_path, f"slurm_{name}.sh", *given, **env) == [
        *("7", "--partition", "long", "--job-name", "my job", "--gres", "gpu:8", "--ntasks", "16"),
        *("--ntasks-per-node", "8", "--cpus-per-task", "5", "--kill-on-bad-exit=1", "--time", "90"),
        *("python", "-u", f"{ROOT}/tools/{name}.py", "c.py", *last, "--amp", "--launcher", "slurm"),
    ]


@pytest.mark.parametrize(
    ("command", "env", "message"),
    [
        ("dist_train.sh c.py --amp", {}, "usage: .* CONFIG GPUS"),
        ("dist_test.sh c.py 8", {}, "usage: .* CONFIG CHECKPOINT GPUS"),
        ("slurm_train.sh long job c.py --amp", {}, "usage: .* WORK_DIR"),
        ("dist_train.sh c.py 8", {"NNODES": "2", "NODE_RANK": ""}, "also needs NODE_RANK"),
    ],
)
def test_a_script_explains_a_mistake(command, env, message):
    script, *arguments = command.split()
    result = run(ROOT / "tools" / script, *arguments, env=env, check=False)
    assert result.returncode == 2
    assert re.search(message, result.stdout)


TORCHRUN = {"LOCAL_RANK": "1", "RANK": "5", "WORLD_SIZE": "8"}
BATCH_SCRIPT = {"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}
SRUN = {**BATCH_SCRIPT, "SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "8"}


@pytest.mark.parametrize(
    ("env", "launcher", "rank"),
    [
        ({}, "none", 0),
        (TORCHRUN, "pytorch", 5),
        (SRUN, "slurm", 3),
        ({**SRUN, **TORCHRUN}, "pytorch", 5),
        (BATCH_SCRIPT, "none", 0),
        ({**SRUN, "SLURM_PTY_PORT": "1"}, "none", 0),
        ({"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}, "mpi", 1),
    ],
)
def test_the_launcher_is_found_without_the_flag(monkeypatch, env, launcher, rank):
    monkeypatch.setattr(os, "environ", env)
    assert (launchers.choose("auto"), launchers.rank()) == (launcher, rank)


def test_another_rank_reports_a_failure_only_if_it_outlives_the_wait(cli, monkeypatch, capfd):
    for name, value in TORCHRUN.items():
        monkeypatch.setenv(name, value)
    printed_before = []
    monkeypatch.setattr("signal.signal", lambda *_: None)
    clock = SimpleNamespace(sleep=lambda _: printed_before.append("".join(capfd.readouterr())))
    monkeypatch.setattr("mmswin.cli.console.time", clock)
    assert cli("train", "nothing.py", fails=True).startswith("error: In rank 5: ")
    assert printed_before == [""]
    assert "In rank" not in cli("train", "nothing.py", "--launcher", "none", fails=True)
