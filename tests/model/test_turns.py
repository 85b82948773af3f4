"""`tta="turns"` and `augment="turns"`, against NumPy's own turning of images and results."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import DATASETS, DefaultScope

import mmswin
from mmswin.data.turning import TurnedViews
from mmswin.equivariant.averaging import TurnedSegmentor
from mmswin.errors import ArgumentError
from mmswin.runs.config import load_config
from mmswin.runs.trained import build_model
from tests.data import sets
from tests.helpers import randomise
from tests.model import runs
from tests.model.runs import scene
from tests.model.test_interface import as_tested, assert_as_tested
from tests.seg import test_equivariant_upernet as upernet
from tests.turns import ALL, GENERATORS, moved_boxes, odd_sizes

TILED = {"tile": 48, "tile_scale": 1.1}


def assert_turned(result, upright, move):
    if result.label_map is not None:
        assert len(np.unique(upright.label_map)) > 1
        np.testing.assert_equal(result.label_map, move(upright.label_map))
        return
    assert len(upright.scores)
    np.testing.assert_equal((result.scores, result.labels), (upright.scores, upright.labels))
    if result.boxes is not None:
        expected = moved_boxes(upright.boxes, upright.size, move)
        np.testing.assert_allclose(result.boxes, expected, atol=1e-4)
        assert upright.masks.any()
        np.testing.assert_equal(result.masks, np.array([move(mask) for mask in upright.masks]))


def assert_equivariant(model, image, **options):
    upright = model.predict(image, 0, **options)
    for move in GENERATORS:
        assert_turned(model.predict(move(image), 0, **options), upright, move)


@settings(max_examples=2, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(100, 999), size=odd_sizes(33, 150))
def test_results_turn_with_the_image(run, seed, size):
    image = scene(seed, size)[0]
    assert_equivariant(run.model, image, tta="turns")
    assert_equivariant(run.model, image, tta="canonical")
    with pytest.raises(AssertionError):
        assert_equivariant(run.model, image, tta=True)


def test_the_canonical_result_is_the_plain_one_of_a_single_turn(run):
    ramp = np.add.outer(np.arange(64), np.arange(80) // 4)[..., None]
    image = (scene(100, (64, 80))[0] // 2 + ramp).astype(np.uint8)  # brightest at the bottom right
    plain, calls = run.model.predict(image, 0), []
    with run.model.module.backbone.register_forward_hook(lambda _, x, __: calls.append(len(x[0]))):
        result = run.model.predict(ALL[3](image), 0, tta="canonical")
    assert calls == [1]
    if plain.label_map is not None:
        np.testing.assert_equal(result.label_map, ALL[3](plain.label_map))
    else:
        np.testing.assert_allclose(result.scores, plain.scores, atol=1e-5)


def test_a_symmetric_image_has_no_one_canonical_turn_and_gets_symmetric_labels(segmentor):
    half = scene(100, (64, 64))[0]
    image = np.hstack([half, half[:, ::-1]])
    plain, labels = (
        segmentor.model.predict(image, tta=tta).label_map for tta in (None, "canonical")
    )
    assert (labels == labels[:, ::-1]).all()
    assert (plain != plain[:, ::-1]).any()


@pytest.mark.parametrize("task", ["segmentor", "detector"])
def test_so_do_those_of_tiles(task, request):
    model, image = request.getfixturevalue(task).model, scene(100, (47, 101))[0]
    assert_equivariant(model, image, tta="turns", **TILED)
    assert_equivariant(model, image, tta="canonical", **TILED)
    with pytest.raises(AssertionError):
        assert_equivariant(model, image, **TILED)


def test_logits_that_would_not_fit_still_turn(segmentor, monkeypatch):
    image, labels, _ = scene(100, (131, 190))
    monkeypatch.setattr("mmswin.inference.predictor._LOGITS", 1)
    assert_equivariant(segmentor.model, image, tta="turns")
    assert (segmentor.model.predict(image, tta="turns").label_map == labels).mean() > 0.85


def test_masks_that_would_not_fit_still_turn(detector, monkeypatch):
    monkeypatch.setattr("mmswin.inference.predictor._MASK_VALUES", 1)
    assert_equivariant(detector.model, scene(100, (431, 590))[0], tta="turns")


def test_a_classifiers_scores_are_the_mean_of_the_eight(classifier):
    image = scene(100, (55, 90))[0]

    def scores(image, **options):
        result = classifier.model.predict(image, **options)
        return result.scores[np.argsort(result.labels)]

    each = [scores(move(image)) for move in ALL]
    assert np.ptp(each, axis=0).min() > 1e-3
    assert scores(image, tta="turns") == pytest.approx(np.mean(each, axis=0), abs=1e-6)


@pytest.mark.parametrize("logits", [1, 3])
def test_a_segmentors_probabilities_are_the_mean_of_the_eight(logits):
    head = {"num_classes": max(logits, 2), "out_channels": logits, "threshold": 0.5}
    changes = {f"model.decode_head.{key}": value for key, value in head.items()}
    cfg, image = load_config(runs.SEGMENTOR, changes), scene(100, (37, 50))[0]
    steps = [{"type": "Resize", "scale": (40, 33)}, {"type": "PackSegInputs"}]

    def probabilities(model, steps, image):
        loaded = {"img": np.ascontiguousarray(image), "ori_shape": image.shape[:2]}
        (sample,) = model.test_step(pseudo_collate([Compose(steps)(loaded)]))
        values = sample.seg_logits.data if logits == 1 else sample.seg_logits.data.softmax(0)
        return values.permute(1, 2, 0).numpy()

    with DefaultScope.overwrite_default_scope("mmseg"), torch.no_grad():
        model = randomise(build_model(cfg)).eval()
        found = probabilities(TurnedSegmentor(model), [TurnedViews(steps)], image)
        places, total = np.arange(37 * 50).reshape(37, 50), np.zeros((37 * 50, logits))
        for move in ALL:
            total[move(places)] += probabilities(model, steps, move(image))
    np.testing.assert_allclose(found, total.reshape(found.shape) / 8, atol=1e-5)


@pytest.mark.parametrize("tta", ["turns", "canonical"])
def test_testing_merges_as_predicting_does(run, monkeypatch, tmp_path, tta):
    image, labels, _ = scene(0, (71, 90))
    sample = as_tested(run, image, monkeypatch, tmp_path / "set", tta=tta)
    assert_as_tested(run.model.predict(image, 0, tta=tta), sample)
    if run.model.task == "segmentation":
        assert (sample.gt_sem_seg.data[0].numpy() == labels).all()
        assert (sample.pred_sem_seg.data[0].numpy() == labels).mean() > 0.85


def test_the_flags_value_is_optional(classifier, cli):
    image = scene(100, (55, 90))[0]
    sets.save(Path("a.png"), image)
    for words, tta in [("--tta", True), ("--tta turns", "turns"), ("--tta canonical", "canonical")]:
        cli("predict", classifier.folder, *words.split(), "a.png")
        saved = json.loads(Path("predictions/a.pred.json").read_text())
        assert saved["classes"] == classifier.model.predict(image, tta=tta).as_dict()["classes"]
    assert "takes 'turns'" in cli(
        "predict", classifier.folder, "--tta", "turn", "a.png", fails=True
    )
    with pytest.raises(ArgumentError, match="tta takes 'turns'"):
        classifier.model.test(classifier.data, tta="flips")


def test_an_equivariant_model_stays_so_when_a_map_is_tiled():
    cfg = upernet.config()
    cfg.test_dataloader.dataset.pipeline[1].scale = (53, 53)
    state = upernet.build().float().state_dict()
    torch.save({"state_dict": state, "meta": {"dataset_meta": {"classes": [*"abcde"]}}}, "a.pth")
    model, image = mmswin.load("a.pth", cfg), scene(100, (71, 101))[0]
    # With random weights, one class would win everywhere.
    classifier = model.module.decode_head.conv_seg
    classifier.register_forward_hook(lambda _, __, logits: logits - logits.mean((2, 3), True))
    upright = model.predict(runs.write_geotiff("upright.tif", image))
    assert "tiles" in upright.as_dict()
    for move in GENERATORS:
        assert_turned(model.predict(runs.write_geotiff("turned.tif", move(image))), upright, move)


def test_without_data_every_training_set_of_a_config_is_turned(scenes):
    cfg = load_config(runs.SEGMENTOR, {"data_root": str(scenes)})
    both = [cfg.train_dataloader.dataset] * 2
    cfg.train_dataloader.dataset = {"type": "ConcatDataset", "datasets": both}
    cfg.dump("both.py")
    mmswin.train("both.py", work_dir="run", augment="turns", dry_run=True)
    for dataset in load_config("run/both.py").train_dataloader.dataset.datasets:
        kinds = [step.type for step in dataset.pipeline]
        assert kinds[1:4] == ["LoadAnnotations", "mmswin.RandomTurn", "RandomFlip"]


@pytest.mark.parametrize("task", ["segmentor", "detector", "classifier"])
def test_training_images_turn_with_their_labels(task, request):
    run = request.getfixturevalue(task)
    config = {"segmentor": runs.SEGMENTOR, "detector": runs.DETECTOR}.get(task)
    config = config or runs.write_classifier_config(Path("classifier.py"))
    mmswin.train(config, run.data, work_dir="run", augment="turns", dry_run=True)
    (saved,) = Path("run").glob("*.py")
    cfg = load_config(saved)
    assert "RandomTurn" not in str(cfg.val_dataloader)
    settings = cfg.train_dataloader.dataset
    settings.pipeline = [step for step in settings.pipeline if step.type != "RandomFlip"]
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        dataset = DATASETS.build(settings)
    np.random.seed(0)
    drawn = [dataset[0] for _ in range(40)]
    assert len({each["inputs"].numpy().tobytes() for each in drawn}) == 8
    for each in drawn:
        is_red, sample = each["inputs"][2] > 150, each["data_samples"]
        if task == "segmentor":
            assert torch.equal(sample.gt_sem_seg.data[0] == 1, is_red)
        elif task == "detector":
            left, top, right, bottom = sample.gt_instances.bboxes.tensor[0].int()
            assert is_red[top:bottom, left:right].all()
            assert (right - left) * (bottom - top) == is_red.sum()
            assert (sample.gt_instances.masks.masks[0] == is_red.numpy()).all()
