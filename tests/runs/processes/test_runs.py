"""Whole runs of `mmswin train` and `mmswin test` in two processes, against one process."""

import json
import os
import shutil
from functools import partial
from pathlib import Path
from unittest import mock

import cv2
import pytest
import torch
from mmengine import dist
from mmengine.config import Config
from mmengine.registry import MODELS, DefaultScope

from mmswin.cli import main
from mmswin.config.adaptation import sources
from mmswin.errors import CheckpointError, RunError
from mmswin.runs import evaluation, training
from mmswin.runs.config import load_config
from mmswin.runs.processes import distributed
from tests.runs.processes.ranks import FEW_PARAMETERS, WRAPPERS, in_ranks, needs_fork

pytestmark = [pytest.mark.slow, needs_fork]
SEGMENTOR, DETECTOR = "upernet_swin-micro_shapes", "cascade-mask-rcnn_swin-micro_fpn_shapes"
FEW_BOXES = {"model.test_cfg.rcnn.max_per_img": 5, "model.test_cfg.rpn.max_per_img": 20}
# Nothing in it depends on the batch or on chance.
STEADY = {
    **FEW_PARAMETERS,
    "model.decode_head.norm_cfg.type": "GN",
    "model.decode_head.norm_cfg.num_groups": 2,
    "model.decode_head.dropout_ratio": 0,
    "model.test_cfg.mode": "slide",
    "model.test_cfg.crop_size": (64, 96),
    "train_dataloader.dataset.pipeline.2.prob": 0.0,
    "train_cfg.max_iters": 3,
    "train_cfg.val_interval": 2,
    "optim_wrapper.optimizer.eps": 1e-3,  # or Adam turns rounding errors into whole steps
    "optim_wrapper.clip_grad.max_norm": 0.1,
    "optim_wrapper.paramwise_cfg.layer_decay_rate": 0.9,
    "param_scheduler.0.end": 2,
    "default_hooks.checkpoint.interval": 2,
    "default_hooks.checkpoint.save_best": "aAcc",
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MMSWIN_TRACEBACK", "1")


def mmswin(*arguments, **options):
    pairs = [f"{key}={str(value).replace(', ', ',')}" for key, value in options.items()]
    with pytest.raises(SystemExit) as stop:
        main([*map(str, arguments), "--cfg-options", *pairs])
    assert not stop.value.code
    dist.barrier()


def train_steadily(data, folder, *flags):
    options = {**STEADY, "train_dataloader.batch_size": 4 // dist.get_world_size()}
    mmswin("train", SEGMENTOR, "--work-dir", folder, *flags, data_root=data, **options)


@pytest.fixture(scope="module")
def uneven(scenes, tmp_path_factory):
    """Its three validation images have 2, 1 and 2 windows, so the ranks do unequal work."""
    folder = shutil.copytree(scenes, tmp_path_factory.mktemp("uneven") / "scenes")
    for file in map(str, folder.glob("*/val/0001.png")):
        cv2.imwrite(file, cv2.imread(file, cv2.IMREAD_UNCHANGED)[:48])
    return folder


@pytest.fixture(scope="module")
def alone(uneven, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    in_ranks(train_steadily, uneven, folder, count=1)
    return folder


def assert_same_run(*folders):
    ours, theirs = (torch.load(Path(each, "iter_3.pth")) for each in folders)
    assert {type(tensor) for tensor in ours["state_dict"].values()} == {torch.Tensor}
    close = partial(torch.testing.assert_close, atol=1e-5, rtol=1e-4)
    close(ours["state_dict"], theirs["state_dict"])
    close(ours["optimizer"]["state"], theirs["optimizer"]["state"])
    logged = [each["message_hub"]["log_scalars"]["train/grad_norm"] for each in (ours, theirs)]
    close(logged[0].current(), logged[1].current())
    ours, theirs = (json.loads(Path(each, "curves.json").read_text()) for each in folders)
    assert ours["aAcc"] == theirs["aAcc"]


@pytest.mark.parametrize("fsdp", WRAPPERS)
def test_two_ranks_train_like_one_process_which_can_take_over(uneven, alone, fsdp):
    in_ranks(train_steadily, uneven, "two", *["--fsdp"] * fsdp)
    assert_same_run("two", alone)
    assert len(list(Path("two").glob("best_aAcc_*.pth"))) == 1
    in_ranks(train_steadily, uneven, "rest", "--resume", "two/iter_2.pth", count=1)
    assert_same_run("rest", alone)


def test_three_images_give_two_slurm_tasks_the_results_of_one_process(scenes, uneven, alone):
    with DefaultScope.overwrite_default_scope("mmdet"):
        torch.save(MODELS.build(load_config(DETECTOR).model).state_dict(), "detector.pth")

    def results(name):
        options = {**FEW_BOXES, "data_root": scenes, "test_evaluator.outfile_prefix": name}
        mmswin("test", DETECTOR, "detector.pth", "--work-dir", name, **options)
        found = [json.loads(Path(f"{name}.{kind}.json").read_text()) for kind in ("bbox", "segm")]
        return *found, segmentation_metrics(uneven, alone / "iter_3.pth", name)

    (expected,) = in_ranks(results, "one", count=1)
    assert len(expected[0]) == len(expected[1]) == 15
    assert in_ranks(results, "two", launcher="slurm") == [expected] * 2
    assert not Path(".dist_test").exists()


def joined(data, folder):
    cfg = load_config(SEGMENTOR, {**STEADY, "data_root": str(data)}, Path(folder))
    distributed.join(cfg, "auto")
    return cfg


def segmentation_metrics(data, checkpoint, folder):
    metrics = evaluation.evaluate(joined(data, folder), str(checkpoint))
    return [float(metrics[key]) for key in ("aAcc", "mIoU", "mAcc")]


def test_nodes_without_a_shared_disk_evaluate_but_do_not_resume_apart(uneven, alone):
    shutil.copytree(alone, "node0/run")
    Path("node1").mkdir()

    def work():
        os.chdir(f"node{dist.get_rank()}")
        with pytest.raises(CheckpointError, match=r"iter_3\.pth, but rank 1 finds none"):
            training.train(joined(uneven, "run"), resume="auto")
        return segmentation_metrics(uneven, alone / "iter_3.pth", "run")

    last = [json.loads((alone / "curves.json").read_text())[key][-1] for key in ("aAcc", "mIoU")]
    assert [each[:2] for each in in_ranks(work)] == [[value for _, value in last]] * 2


def test_a_parameter_without_a_gradient_is_named_and_the_remedy_works(uneven):
    def run(**options):
        cfg = joined(uneven, "run")
        cfg.model.backbone.out_indices, cfg.model.decode_head.in_index = (0, 1, 2), (1, 2)
        cfg.update(val_cfg=None, val_dataloader=None, val_evaluator=None, **options)
        training.train(cfg)

    def work():
        with pytest.raises(RunError, match=r"^backbone\.norm0\.weight and others got no gradient"):
            run()
        run(find_unused_parameters=True)

    in_ranks(work)
    assert Path("run/iter_3.pth").is_file()


def test_own_data_is_read_by_one_rank_and_fitted_to_the_batch_of_all(scenes):
    def work():
        with mock.patch.object(sources, "read_dataset", wraps=sources.read_dataset) as reading:
            flags = ["--data", scenes, "--steps", 2, "--batch-size", 1, "--work-dir", "own"]
            mmswin("train", DETECTOR, *flags, "--amp", **FEW_BOXES)
        return reading.call_count

    assert in_ranks(work, launcher="slurm") == [1, 0]
    assert Config.fromfile(f"own/{DETECTOR}.py").auto_scale_lr.base_batch_size == 2
    assert Path("own/iter_2.pth").is_file()
