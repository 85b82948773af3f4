"""Test-time augmentation, against the detector's own predictions on single images."""

import copy
import functools

import numpy as np
import pytest
import torch
from mmdet.structures.mask import PolygonMasks
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import DefaultScope
from mmengine.structures import InstanceData

from mmswin.acceleration import accelerate
from mmswin.config.adaptation.heads import set_class_count
from mmswin.data.turning import TurnedViews, turn_sample
from mmswin.det.tta import MultiViewDetector, TurnedDetector, regions
from mmswin.det.tta.views import pool
from mmswin.equivariant.turns import TURNS
from mmswin.runs.evaluation import use_test_time_augmentation
from tests.det.families import FAMILIES, WITH_MASKS, random_detector, shrunk
from tests.turns import ALL, moved_boxes

IMAGE = np.random.default_rng(0).integers(256, size=(45, 70, 3), dtype=np.uint8)
SIZE, OTHER_SIZE = (100, 80), (60, 50)  # they stretch the two axes differently
AXES = {"horizontal": (1,), "vertical": (0,), "diagonal": (0, 1)}
POOLED = "cascade-mask-rcnn, pooled"  # as a detector with masks that cannot be averaged would be


@pytest.fixture(autouse=True)
def _in_mmdet():
    with DefaultScope.overwrite_default_scope("mmdet"):
        yield


@functools.cache
def cached_detector(family):
    torch.manual_seed(0)
    cfg = shrunk(family)
    set_class_count(cfg, 3)
    if family in (*WITH_MASKS, "cascade-mask-rcnn"):
        cfg.model.test_cfg.rcnn.mask_thr_binary = -1  # probabilities from 0 to 255, which say more
    return random_detector(cfg)


@pytest.fixture(params=[*FAMILIES, "cascade-mask-rcnn", POOLED])
def detector(request, monkeypatch):
    if request.param == POOLED:
        monkeypatch.setattr(regions, "can_average", lambda _: False)
    return cached_detector(request.param.partition(",")[0])


def through(steps, image):
    image = np.ascontiguousarray(image)
    return Compose(steps)(
        {"img": image, "ori_shape": image.shape[:2], "img_shape": image.shape[:2]}
    )


def view(image, size=SIZE, direction=None):
    flip = {"type": "RandomFlip", "prob": float(bool(direction))}
    flip["direction"] = direction or "horizontal"
    return through([flip, {"type": "Resize", "scale": size}, {"type": "PackDetInputs"}], image)


def plain(detector, image, size=SIZE):
    return detector.test_step(pseudo_collate([view(image, size)]))[0].pred_instances


def augmented(detector, *images):
    """Each image is a list of views."""
    batch = [{key: [each[key] for each in views] for key in views[0]} for views in images]
    found = MultiViewDetector(detector).test_step(pseudo_collate(batch))
    return found[0].pred_instances if len(images) == 1 else [each.pred_instances for each in found]


def mirrored(found, direction):
    found = found.clone()
    for axis in AXES[direction]:
        ends = [1 - axis, 3 - axis]
        found.bboxes[:, ends] = IMAGE.shape[axis] - found.bboxes[:, ends[::-1]]
        if "masks" in found:
            found.masks = found.masks.flip(1 + axis)
    return found


def assert_same(found, expected):
    assert len(found) == len(expected) > 0
    assert set(found.keys()) == set(expected.keys())

    def rows(each):
        return torch.column_stack([each.bboxes / 100, each.scores * 10, each.labels]).double()

    # Near-equal scores may come in either order.
    distances, nearest = torch.cdist(rows(expected), rows(found), p=float("inf")).min(dim=1)
    assert distances.max() < 1e-3
    if "masks" in expected:
        assert expected.masks.any()
        assert (found.masks[nearest].int() - expected.masks).abs().max() <= 1


@pytest.mark.parametrize("copies", [1, 3])
def test_an_unchanged_view_gives_the_plain_prediction(detector, copies):
    found = augmented(detector, [view(IMAGE) for _ in range(copies)])
    assert_same(found, plain(detector, IMAGE))


@pytest.mark.parametrize("direction", AXES)
def test_a_flipped_view_is_flipped_back(detector, direction):
    expected = mirrored(plain(detector, np.flip(IMAGE, AXES[direction])), direction)
    assert_same(augmented(detector, [view(IMAGE, direction=direction)]), expected)


def turned(found, size, move):
    found = found.clone()
    found.bboxes = torch.tensor(moved_boxes(found.bboxes.numpy(), size, move)).float()
    if "masks" in found:
        found.masks = torch.tensor(np.array([move(mask) for mask in found.masks.numpy()]))
    return found


def over_turns(detector, image):
    steps = [{"type": "Resize", "scale": SIZE}, {"type": "PackDetInputs"}]
    views = through([TurnedViews(steps)], image)
    return TurnedDetector(detector).test_step(pseudo_collate([views]))[0].pred_instances


def test_over_all_turns_the_result_turns_with_the_image(detector):
    expected = turned(over_turns(detector, IMAGE), IMAGE.shape[:2], ALL[5])
    assert_same(over_turns(detector, ALL[5](IMAGE)), expected)


@pytest.mark.parametrize("detector", ["cascade-mask-rcnn", POOLED], indirect=True)
@pytest.mark.parametrize("place", [1, 2, 3, 4])
def test_a_turned_view_is_turned_back(detector, place, monkeypatch):
    """Any view, into the frame of any other. Equivariance alone would not show a mistake here."""
    merge, seen = TurnedDetector._merged, []

    def merge_one(self, views):
        seen.append(views[place].inputs)
        return merge(self, [views[place]])

    monkeypatch.setattr(TurnedDetector, "_merged", merge_one)
    found = over_turns(detector, IMAGE)
    inputs = (detector.data_preprocessor(pseudo_collate([view(m(IMAGE))]))["inputs"] for m in ALL)
    (move,) = (move for move, x in zip(ALL, inputs, strict=True) if torch.equal(x, *seen))
    assert_same(turned(found, IMAGE.shape[:2], move), plain(detector, move(IMAGE)))


@pytest.mark.parametrize("index", range(8))
def test_polygons_and_plain_boxes_turn_as_their_pixels_do(index):
    polygons = PolygonMasks([[np.array([3, 5, 30, 5, 30, 9, 8, 9, 8, 20, 3, 20.0])]], 45, 70)
    boxes = np.array([[3, 5, 30, 20]], np.float32)
    sample = turn_sample(TURNS[index], {"img": IMAGE, "gt_masks": polygons, "gt_bboxes": boxes})
    assert (sample["img"] == ALL[index](IMAGE)).all()
    assert (sample["gt_masks"].to_ndarray()[0] == ALL[index](polygons.to_ndarray()[0])).all()
    assert (sample["gt_bboxes"] == moved_boxes(boxes, (45, 70), ALL[index])).all()


def test_with_both_flips_the_result_mirrors_with_the_image(detector):
    """Which holds only if every view counts alike."""
    images = [
        [view(image, size, flip) for size in (SIZE, OTHER_SIZE) for flip in (None, "horizontal")]
        for image in (IMAGE, IMAGE[:, ::-1])
    ]
    upright, flipped = augmented(detector, *images)
    assert_same(mirrored(flipped, "horizontal"), upright)


def test_scores_are_the_mean_of_the_views(monkeypatch):
    detector = cached_detector("mask-rcnn")

    def one_proposal(features, samples, rescale):
        box = torch.tensor([[10.0, 8, 50, 40]]) * torch.tensor(samples[0].scale_factor * 2)
        return [InstanceData(bboxes=box, scores=torch.ones(1), labels=torch.zeros(1).long())]

    def by_class(found):
        return torch.column_stack([found.bboxes, found.scores * 100])[found.labels.argsort()]

    monkeypatch.setattr(detector.rpn_head, "predict", one_proposal)
    one, other = (by_class(plain(detector, IMAGE, size)) for size in (SIZE, OTHER_SIZE))
    found = by_class(augmented(detector, [view(IMAGE), view(IMAGE, OTHER_SIZE)]))
    assert (one - other).abs().max() > 0.1
    torch.testing.assert_close(found, (one + other) / 2, atol=1e-3, rtol=0)


@pytest.mark.parametrize("family", ["mask-rcnn", "cascade-mask-rcnn"])
def test_an_accelerated_detector_merges_its_views_in_the_same_way(family):
    stock = cached_detector(family)
    found, expected = (
        augmented(detector, [view(IMAGE), view(IMAGE, OTHER_SIZE, "horizontal")])
        for detector in (accelerate(copy.deepcopy(stock)), stock)
    )
    assert_same(found, expected)


@pytest.mark.parametrize("stage", ["rpn", "rcnn"])
def test_nothing_found(monkeypatch, stage):
    detector = cached_detector("htc++")
    if stage == "rpn":
        monkeypatch.setitem(detector.rpn_head.test_cfg, "min_bbox_size", 1000)
    else:
        monkeypatch.setitem(detector.test_cfg.rcnn, "score_thr", 1.0)
    found = augmented(detector, [view(IMAGE), view(IMAGE, direction="horizontal")])
    assert (found.bboxes.shape, found.masks.shape) == ((0, 4), (0, *IMAGE.shape[:2]))


def test_only_another_views_box_of_the_same_class_suppresses():
    def boxes(*rows):
        left, scores, labels = torch.tensor(rows).T
        corners = left[:, None] * torch.tensor([1, 0, 1, 0]) + torch.tensor([0, 0, 10, 10])
        return InstanceData(bboxes=corners, scores=scores, labels=labels.long())

    first = boxes((0, 0.9, 0), (1, 0.5, 0), (30, 0.2, 0))
    second = boxes((1, 0.8, 0), (0, 0.7, 1), (31, 0.6, 0), (60, 0.1, 0))
    assert pool([first, second], 0.5, None).scores.tolist() == pytest.approx(
        [0.9, 0.7, 0.6, 0.5, 0.1]
    )
    assert len(pool([first, second], 0.5, 2)) == 2


@pytest.mark.parametrize(
    "resize",
    [
        [],
        [{"type": "Resize", "scale": (140, 140), "keep_ratio": True}],
        [{"type": "Resize", "scale_factor": (2.0, 2.0)}],
    ],
)
def test_views_are_made_from_the_test_pipeline(resize):
    steps = [{"type": "LoadImageFromNDArray"}, *resize, {"type": "Pad", "size": (200, 200)}]
    steps.append({"type": "PackDetInputs", "meta_keys": ("ori_shape",)})
    loader = {"dataset": {"type": "RepeatDataset", "dataset": {"pipeline": steps}}}
    cfg = Config({"default_scope": "mmdet", "model": {}, "test_dataloader": loader})
    use_test_time_augmentation(cfg)
    views = through(cfg.test_dataloader.dataset.dataset.pipeline, IMAGE)
    scales = [sample.scale_factor[0] / (2 if resize else 1) for sample in views["data_samples"]]
    assert scales == pytest.approx([1, 0.75, 1.25] * 2, abs=0.01)
    assert [sample.flip for sample in views["data_samples"]] == [False] * 3 + [True] * 3
    assert not any(pixels[..., -20:].any() for pixels in views["inputs"])  # padded on the right
