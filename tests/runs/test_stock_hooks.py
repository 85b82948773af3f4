"""Nothing is lost, or silently changed, with the hooks and settings of people's own configs."""

import errno
import io
import os
from pathlib import Path
from unittest import mock

import pytest
from mmengine.logging import MMLogger
from mmengine.runner import CheckpointLoader
from mmengine.visualization import LocalVisBackend

from mmswin.errors import ArgumentError, CheckpointError, RunError
from mmswin.runs.hooks import divergence
from mmswin.runs.hooks.signals import Interrupted
from mmswin.runs.run_settings import run_settings
from mmswin.runs.training import train
from mmswin.runs.work_folder import displaced, find_resumed, last_checkpoint
from tests.runs.accidents import checkpoints, small_run, weights

pytestmark = pytest.mark.slow


def short_run(scenes, folder, *accidents, steps=2, hook=None, **options):
    """It saves after every step."""
    usual = {"train_cfg__max_iters": steps, "default_hooks__checkpoint__interval": 1}
    cfg = small_run(scenes, folder, *accidents, by_epoch=False, **usual | options)
    cfg.custom_hooks += [hook] if hook else []
    return cfg


@pytest.fixture(scope="module")
def finished(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    train(short_run(scenes, folder, default_hooks__checkpoint__save_best="mIoU"))
    return folder


def test_a_file_without_optimiser_or_schedule_is_not_resumed(scenes, tmp_path, finished):
    best, before = str(finished / "best_mIoU_iter_2.pth"), checkpoints(finished)
    assert Path(best) not in displaced(short_run(scenes, finished), best)
    with pytest.raises(CheckpointError, match=r"lacks the optimiser.*load_from"):
        train(short_run(scenes, finished, steps=3), resume=best, overwrite=True)
    assert checkpoints(finished) == before
    cfg = short_run(scenes, tmp_path)
    cfg.param_scheduler.insert(0, {"type": "ConstantLR", "by_epoch": False})
    with pytest.raises(CheckpointError, match="has 2 parts: the file has 1"):
        train(cfg, resume=str(finished))


def test_changed_settings_are_named(scenes, tmp_path, finished, capfd):
    train(short_run(scenes, tmp_path / "same"), resume=str(finished))
    assert "other settings" not in capfd.readouterr().out
    cfg = short_run(scenes, tmp_path / "other", steps=3, model__backbone__drop_path_rate=0.1)
    train(cfg, resume=str(finished))
    changes = "model.backbone.drop_path_rate=0.3 (now 0.1)."
    assert f"other settings: {changes}" in capfd.readouterr().out


def test_a_backbone_that_computes_otherwise_is_pointed_out(cli, scenes, finished):
    files = finished / "upernet_swin-micro_shapes.py", finished / "iter_2.pth"
    options = "--cfg-options", "model.backbone.shift_size=0", "model.backbone.small_map=shift"
    for output in (
        cli("test", *files, *options),
        cli("predict", *files, next(scenes.glob("images/val/*")), "--out", "out", *options),
    ):
        assert output.count("was trained with") == 1
        assert "model.backbone.shift_size=None" in output


def test_checkpoints_in_an_out_dir_are_guarded_and_resumed(scenes, tmp_path):
    cfg = short_run(
        scenes, tmp_path / "run", default_hooks__checkpoint__out_dir=str(tmp_path / "o")
    )
    newest = train(cfg).checkpoint
    assert newest == tmp_path / "o/run/iter_2.pth"
    with pytest.raises(ArgumentError, match=r"o.run holds 2 checkpoints"):
        train(cfg)
    assert displaced(cfg, str(newest.with_name("iter_1.pth"))) == [newest]
    os.truncate(newest, 5000)
    assert find_resumed("auto", cfg).checkpoint == str(newest.with_name("iter_1.pth"))


def test_a_checkpoint_in_an_object_store_is_resumed(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(
        CheckpointLoader, "_schemes", {"store://": lambda *_: {"meta": {"seed": 7}}}
    )
    (tmp_path / "last_checkpoint").write_text("store://runs/iter_1.pth")
    assert find_resumed("auto", short_run(scenes, tmp_path)) == ("store://runs/iter_1.pth", 7, {})


def test_a_bad_step_stays_out_of_a_moving_average(scenes, tmp_path):
    average = {"type": "EMAHook", "update_buffers": True, "priority": 49}  # as in RTMDet's configs
    trained = train(short_run(scenes, tmp_path, ("nan", 2), hook=average))
    assert all(value.isfinite().all() for value in weights(trained.checkpoint).values())


def test_a_run_stopped_while_it_diverges_keeps_its_good_checkpoint(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(divergence, "PATIENCE", 2)
    monkeypatch.chdir(tmp_path)
    options = {"steps": 9, "train_cfg__val_interval": 9}
    options |= {"default_hooks__checkpoint__max_keep_ckpts": 1}
    fault = ("nan", [3, 4, 5])
    with pytest.raises(Interrupted):
        train(short_run(scenes, "run", fault, ("SIGTERM", 3), **options))
    with pytest.raises(RunError, match=r"last good checkpoint is .*iter_1.pth"):
        train(short_run(scenes, "run", fault, **options), resume="auto")
    assert last_checkpoint("run").name == "iter_1.pth"


def test_a_resumed_checkpoint_outlives_its_first_step(scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # so that its name is not the one that the hook would give it
    options = {"steps": 9, "default_hooks__checkpoint__interval": 9, "train_cfg__val_interval": 9}
    with pytest.raises(Interrupted):
        train(short_run(scenes, "run", ("SIGTERM", 2), **options))
    with pytest.raises(RunError):
        train(short_run(scenes, "run", ("crash", 4), **options), resume="auto")
    assert checkpoints("run") == ["iter_2_extra.pth"]


def test_early_stopping_keeps_its_count(scenes, tmp_path):
    # Only the first validation is a gain, so the third stops the run.
    stopping = {"type": "EarlyStoppingHook", "monitor": "mIoU", "min_delta": 100, "patience": 2}
    options = {"steps": 9, "hook": stopping, "train_cfg__val_interval": 1}
    options |= {"default_hooks__checkpoint__save_best": "mIoU"}
    with pytest.raises(Interrupted):
        train(short_run(scenes, tmp_path, ("stop_in_validation", 2), **options))
    for _ in range(2):  # a job script resumes a finished run too
        assert (
            train(short_run(scenes, tmp_path, **options), resume="auto").checkpoint.stem == "iter_3"
        )


def test_mmengines_loop_and_hook_are_replaced_under_their_full_names(scenes, tmp_path):
    names = {"train_cfg__type": "mmengine.IterBasedTrainLoop"}
    names |= {"default_hooks__checkpoint__type": "mmengine.hooks.CheckpointHook"}
    changes = run_settings(short_run(scenes, tmp_path, **names), None)
    assert changes["train_cfg"]["type"] == "mmswin.StepLoop"
    assert changes["default_hooks"]["checkpoint"]["type"] == "mmswin.CheckpointHook"


def test_a_disk_that_the_logs_fill_is_blamed(scenes, tmp_path, monkeypatch, capfd):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill(*_):
        logger = MMLogger.get_current_instance()
        log = io.StringIO()
        log.write = refuse
        monkeypatch.setattr(logger.handlers[-1], "stream", log)  # later tests log there too
        logger.info("A lost line.")
        refuse()

    monkeypatch.setattr(LocalVisBackend, "_dump", fill)
    with pytest.raises(RunError, match=r"disk .* is full.*--resume"):
        train(short_run(scenes, tmp_path, default_hooks__logger__interval=1))
    assert "Traceback" not in capfd.readouterr().err


def test_any_command_blames_a_full_disk(cli, monkeypatch):
    full = mock.Mock(side_effect=OSError(errno.ENOSPC, "No space left on device"))
    monkeypatch.setattr("mmswin.cli.scenes.write_scenes", full)
    assert "error: The disk or your quota on it is full" in cli("demo", fails=True)
