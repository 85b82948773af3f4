"""However a run is stopped, it resumes to the uninterrupted run's weights, bit for bit."""

import gc
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from mmswin.cli import main
from mmswin.errors import ArgumentError, RunError
from mmswin.runs.hooks.signals import Interrupted
from mmswin.runs.training import train
from tests.helpers import ROOT, quick_start
from tests.runs.accidents import assert_same_weights, checkpoints, small_run, weights
from tests.runs.processes.ranks import needs_fork

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    """The threads set the order of sums, and a forked process can use only one."""
    usual = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(usual)


@pytest.fixture(scope="module")
def unbroken(scenes, tmp_path_factory):
    return train(small_run(scenes, tmp_path_factory.mktemp("unbroken")))


def stopped(cfg, **options):
    with pytest.raises(Interrupted) as stop:
        train(cfg, **options)
    return stop.value.code


def resuming(cfg):
    file = Path(cfg.work_dir).with_suffix(".py")
    cfg.dump(file)
    return [str(file), "--resume"]


def in_a_fork(cfg):
    """The exit status."""

    def work():
        gc.freeze()  # the parent's garbage, such as its data loaders, must not be finalised here
        main(["train", *resuming(cfg)])

    fork = multiprocessing.get_context("fork").Process(target=work)
    fork.start()
    fork.join(600)
    return fork.exitcode


def in_a_new_interpreter(cfg):
    return subprocess.run(
        [sys.executable, ROOT / "tools/train.py", *resuming(cfg)],
        env={**os.environ, **quick_start(ROOT), "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        start_new_session=True,
        timeout=600,
    )


def test_from_an_epoch_boundary_with_other_workers_and_no_seed(scenes, tmp_path, unbroken):
    first = unbroken.checkpoint.with_name("epoch_1.pth")
    resumed = train(small_run(scenes, tmp_path, workers=2, randomness={}), resume=str(first))
    assert_same_weights(resumed.checkpoint, unbroken.checkpoint)
    assert resumed.metrics["mIoU"] == unbroken.metrics["mIoU"]
    name = "decode_head.conv_seg.weight"
    assert not torch.equal(weights(first)[name], weights(resumed.checkpoint)[name])


def test_signals_save_first_within_an_epoch_and_at_its_end(scenes, tmp_path, unbroken):
    handler = signal.getsignal(signal.SIGINT)
    assert stopped(small_run(scenes, tmp_path, ("SIGTERM", 2))) == 143
    assert checkpoints(tmp_path) == ["epoch_0_iter_2_extra.pth"]
    assert stopped(small_run(scenes, tmp_path, ("SIGINT", 6)), resume="auto") == 130
    assert checkpoints(tmp_path) == ["epoch_1.pth", "epoch_1_iter_6_extra.pth"]
    stopped(small_run(scenes, tmp_path, ("stop_in_validation", 9)), resume="auto")
    resumed = train(small_run(scenes, tmp_path), resume="auto")
    assert checkpoints(tmp_path) == ["epoch_1.pth", "epoch_2.pth", "epoch_3.pth"]
    assert_same_weights(resumed.checkpoint, unbroken.checkpoint)
    assert resumed.metrics["mIoU"] == unbroken.metrics["mIoU"]  # the lost validation is redone
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_run_counted_in_steps_with_gradients_half_accumulated(scenes, tmp_path):
    options = {"by_epoch": False, "optim_wrapper__accumulative_counts": 2}
    options |= {"default_hooks__checkpoint__interval": 100}
    expected = train(small_run(scenes, tmp_path / "a", **options)).checkpoint
    stopped(small_run(scenes, tmp_path / "b", ("stop_in_validation", 3), workers=1, **options))
    assert checkpoints(tmp_path / "b") == ["iter_3_extra.pth"]
    resumed = train(small_run(scenes, tmp_path / "b", **options), resume="auto")
    assert_same_weights(resumed.checkpoint, expected)
    assert checkpoints(tmp_path / "b") == ["iter_9.pth"]


@needs_fork
def test_kills_and_signals_to_the_whole_process_group(scenes, tmp_path, unbroken):
    folder, options = tmp_path / "run", {"default_hooks__checkpoint__max_keep_ckpts": 1}
    for accident, left in [
        (("kill_in_save", 6), [".epoch_2.pth.partial", "epoch_1.pth"]),
        (("SIGKILL", 7), ["epoch_1.pth", "epoch_2.pth"]),
    ]:
        status = in_a_fork(small_run(scenes, folder, accident, workers=1, **options))
        assert (status, checkpoints(folder)) == (-signal.SIGKILL, left)
    accident, left = ("group_SIGTERM", 8), ["epoch_2.pth", "epoch_2_iter_8_extra.pth"]
    done = in_a_new_interpreter(small_run(scenes, folder, accident, workers=1, **options))
    assert (done.returncode, checkpoints(folder)) == (143, left), done.stderr
    assert "The run is saved in" in done.stdout
    assert "Traceback" not in done.stderr
    resumed = train(small_run(scenes, folder, **options), resume="auto")
    assert checkpoints(folder) == ["epoch_3.pth"]
    assert_same_weights(resumed.checkpoint, unbroken.checkpoint)


def test_a_full_disk_and_a_damaged_file_cost_only_the_newest_checkpoint(
    scenes, tmp_path, unbroken, capfd
):
    resource = pytest.importorskip("resource")
    for name in ("epoch_1.pth", "epoch_2.pth", "last_checkpoint"):
        shutil.copy(unbroken.checkpoint.with_name(name), tmp_path)
    (tmp_path / "last_checkpoint").write_text("")  # as mmengine leaves it on a full disk
    os.truncate(tmp_path / "epoch_2.pth", 5000)
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (unbroken.checkpoint.stat().st_size // 2, usual[1]))
    try:
        with pytest.raises(RunError, match=r"Cannot save .*epoch_2.pth: File too large.*--resume"):
            train(small_run(scenes, tmp_path), resume="auto")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert "epoch_2.pth is truncated or damaged" in capfd.readouterr().err
    assert checkpoints(tmp_path) == ["epoch_1.pth", "epoch_2.pth"]
    resumed = train(small_run(scenes, tmp_path), resume="auto")
    assert_same_weights(resumed.checkpoint, unbroken.checkpoint)


def test_another_runs_checkpoints_go_only_when_asked(scenes, tmp_path, unbroken):
    folder = shutil.copytree(unbroken.checkpoint.parent, tmp_path / "run")
    (folder / "pretrained.pth").touch()
    before = checkpoints(folder)
    for resume in (None, str(unbroken.checkpoint), str(folder / "epoch_2.pth")):
        with pytest.raises(ArgumentError, match=r"epoch_3.pth.*--overwrite"):
            train(small_run(scenes, folder), resume=resume)
    with pytest.raises(ArgumentError, match="--overwrite would delete"):
        train(small_run(scenes, folder, load_from=str(folder / "epoch_3.pth")), overwrite=True)
    with pytest.raises(ValueError, match="has 4 classes"):
        train(small_run(scenes, folder, model__decode_head__num_classes=3), overwrite=True)
    assert checkpoints(folder) == before

    best = {"default_hooks__checkpoint__save_best": "mIoU", "train_cfg__max_epochs": 2}
    train(small_run(scenes, folder, **best), overwrite=True)
    kept_best, *others = checkpoints(folder)
    assert kept_best.startswith("best_mIoU_epoch_")
    assert others == ["epoch_1.pth", "epoch_2.pth", "pretrained.pth"]
    assert unbroken.checkpoint.is_file()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX locks")
def test_a_folder_in_use_is_refused(scenes, tmp_path):
    hold = "import fcntl, sys; f = open(sys.argv[1], 'a'); fcntl.lockf(f, 2); print(); input()"
    command = [sys.executable, "-uSc", hold, tmp_path / ".lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(ArgumentError, match="Another run is training in"):
            train(small_run(scenes, tmp_path), resume="auto", overwrite=True)
        other.kill()
