"""A config's own data, without `--data`: labels count for nothing where an image has no data."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData
from PIL import Image

from mmswin.checkpoint.strict import unwrapped
from mmswin.data.transforms import LoadVisibleAnnotations
from mmswin.runs.config import load_config
from mmswin.runs.evaluation import use_test_time_augmentation, use_turns
from mmswin.runs.processes import distributed
from mmswin.runs.runner import build_runner
from tests.data import sets
from tests.model.runs import DETECTOR, SEGMENTOR
from tests.runs.processes.ranks import in_ranks, needs_fork

GAPS = np.tile(np.arange(96) >= 40, (96, 1))


@pytest.fixture
def data(scenes, tmp_path):
    root = shutil.copytree(scenes, tmp_path / "data")
    for file in root.glob("images/*/*.png"):
        sets.save(file, np.dstack([Image.open(file), np.where(GAPS, 0, 255).astype(np.uint8)]))
    return root


def dataset_of(config, data, split, change=lambda cfg: None):
    cfg = load_config(config, {"data_root": f"{data}/"}, data / "run")
    cfg.train_dataloader.dataset.pipeline[2].prob = 0.0  # of a flip
    change(cfg)
    before = cfg.pretty_text
    runner = build_runner(cfg, [split])
    assert "mmswin.Load" not in runner.cfg.pretty_text  # which the checkpoints store
    assert cfg.pretty_text == before
    return getattr(runner, f"{split}_dataloader").dataset


@pytest.mark.parametrize(
    ("split", "change", "ignored"),
    [
        ("train", lambda cfg: None, 255),
        ("train", lambda cfg: cfg.model.decode_head.update(ignore_index=-100), -100),
        ("val", lambda cfg: None, 255),
        ("test", use_test_time_augmentation, 255),
        ("test", lambda cfg: use_turns(cfg, "turns"), 255),
    ],
)
def test_a_segmentor_neither_learns_nor_scores_them(data, split, change, ignored):
    sample = dataset_of(SEGMENTOR, data, split, change)[0]["data_samples"]
    sample = sample[0] if split == "test" else sample
    labels = np.array(Image.open(sample.seg_map_path), int)
    np.testing.assert_equal(sample.gt_sem_seg.data[0].numpy(), np.where(GAPS, ignored, labels))


def test_a_detector_does_not_learn_objects_in_gaps(data):
    dataset = dataset_of(DETECTOR, data, "train")
    samples = [dataset[index]["data_samples"] for index in range(len(dataset))]
    for key, is_seen in (("gt_instances", True), ("ignored_instances", False)):
        left, _, right, _ = np.concatenate([s.get(key).bboxes.numpy() for s in samples]).T
        assert len(left)
        assert (((40 - left) / (right - left) >= 0.1) == is_seen).all()


def perfect_score(data, split="test", evaluator=None, reader=None):
    """The AP of a detector that finds each visible object, and is surer of one in the gaps."""
    cfg = load_config(DETECTOR, {"data_root": f"{data}/"}, data / "run")
    cfg.default_hooks.checkpoint = None
    labelled = cfg[f"{split}_evaluator"].ann_file
    coco = json.loads(Path(labelled).read_text())
    evaluator = {"type": "CocoMetric", "ann_file": labelled} if evaluator is None else evaluator
    cfg[f"{split}_evaluator"] = evaluator
    pipeline = cfg[f"{split}_dataloader"].dataset.pipeline
    pipeline[0] = reader or pipeline[0]
    pipeline[-1].meta_keys += ("instances",)
    ids = [each["id"] for each in coco["categories"]]

    def predict(batch):
        for sample in batch["data_samples"]:
            boxes, labels = [[60, 0, 90, 30]], [0]
            for each in coco["annotations"]:
                left, top, width, height = each["bbox"]
                if each["image_id"] == sample.img_id and (40 - left) / width >= 0.1:
                    boxes.append([left, top, left + width, top + height])
                    labels.append(ids.index(each["category_id"]))
            found = InstanceData(bboxes=torch.tensor(boxes).float(), labels=torch.tensor(labels))
            found.scores = torch.linspace(1, 0.5, len(boxes))
            sample.pred_instances = found
        return batch["data_samples"]

    distributed.join(cfg, "auto")
    runner = build_runner(cfg, [split])
    for model in (runner.model, unwrapped(runner.model)):
        model.val_step = model.test_step = predict
    first, again = (getattr(runner, split)() for _ in range(2))
    (key,) = (each for each in first if each.endswith("mAP"))
    assert first[key] == again[key]
    return first[key]


@pytest.mark.parametrize(
    ("split", "evaluator"),
    [
        ("val", None),
        ("test", None),
        ("test", {"type": "CocoMetric"}),
        ("test", {"type": "VOCMetric", "eval_mode": "area"}),
    ],
)
def test_a_detector_is_scored_only_where_there_is_data(data, split, evaluator):
    assert perfect_score(data, split, evaluator) == 1


@needs_fork
def test_each_process_tells_the_first_which_objects_it_could_not_see(data):
    assert in_ranks(perfect_score, data) == [1, 1]


@pytest.mark.parametrize(
    "reader",
    [
        {"type": "LoadImageFromFile", "color_type": "unchanged"},
        {"type": "mmswin.LoadImage", "channels": 3, "bands": [4, 1, 2]},
    ],
)
def test_with_alpha_as_a_band_everything_is_scored(data, reader):
    with_alpha = perfect_score(data, reader=reader)
    for file in data.glob("images/*/*.png"):
        Image.open(file).convert("RGB").save(file)
    assert with_alpha == perfect_score(data) < 0.9


@pytest.mark.parametrize(("channels", "file"), [(4, "a.png"), (3, "s3://bucket/a.png")])
def test_alpha_as_a_band_and_remote_files_keep_their_labels(tmp_path, monkeypatch, channels, file):
    monkeypatch.chdir(tmp_path)
    init_default_scope("mmseg")
    sets.save(tmp_path / "a.png", np.zeros((4, 4, 4), np.uint8))
    sets.save(tmp_path / "mask.png", np.ones((4, 4), np.uint8))
    loaded = {"img_path": file, "img": np.zeros((4, 4, channels)), "seg_map_path": "mask.png"}
    loaded |= {"reduce_zero_label": False, "seg_fields": []}
    assert LoadVisibleAnnotations({"type": "LoadAnnotations"})(loaded)["gt_seg_map"].max() == 1
