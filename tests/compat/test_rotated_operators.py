"""The substitutes for rotated boxes, against compiled mmcv, shapely and torch's own sampling."""

import math

import mmcv.ops
import pytest
import shapely
import torch
import torch.nn.functional as F
import torchvision
from shapely import affinity

from mmswin.compat.operators import roi_align_rotated, rotated_boxes
from tests.compat.substitutes import (
    assert_equal_to_compiled,
    needs_compiled,
    substitutes,
    with_gradients,
)
from tests.helpers import assert_all_close

BOTH = (False, True)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    """So that these few boxes cross the bounds between batches."""
    monkeypatch.setattr(rotated_boxes, "_SCREENED", 1000)
    monkeypatch.setattr(rotated_boxes, "_MEASURED", 50)
    monkeypatch.setattr(rotated_boxes, "_CONTENDERS", 32)
    monkeypatch.setattr(roi_align_rotated, "_SAMPLES", 200)


def random_boxes(count):
    return torch.rand(count, 5) * torch.tensor([90, 80, 50, 30, 14]) + torch.tensor(
        [0, 0, 1, 1, -7]
    )


def random_rois(count):
    return torch.cat([torch.randint(2, (count, 1)), random_boxes(count)], 1)


def iou(mode, aligned, clockwise):
    first, second = random_boxes(70), random_boxes(70 if aligned else 40)
    first[0, 2] = 0
    return [mmcv.ops.box_iou_rotated(first, second, mode, aligned, clockwise)]


def nms(threshold, has_labels, clockwise):
    labels = torch.randint(3, (200,)) if has_labels else None
    return mmcv.ops.nms_rotated(random_boxes(200), torch.rand(200), threshold, labels, clockwise)


def batched_nms(split_thr):
    settings = {"type": "nms_rotated", "iou_threshold": 0.1, "split_thr": split_thr}
    labels = torch.randint(4, (200,))
    return mmcv.ops.batched_nms(random_boxes(200), torch.rand(200), labels, settings)


def roi_align(count, sampling, aligned, clockwise):
    rois = random_rois(count)  # many reach beyond the map
    rois[:1, 3], rois[1:2, 3:5] = 0, 0.5
    layer = mmcv.ops.RoIAlignRotated((3, 5), 0.25, sampling, aligned, clockwise)
    return with_gradients(lambda features: layer(features, rois), torch.randn(2, 3, 20, 24))


CASES = [
    *((iou, mode, aligned, turn) for mode in ("iou", "iof") for aligned in BOTH for turn in BOTH),
    *((nms, *case) for case in [(0.1, False, True), (0.5, False, False), (0.3, True, True)]),
    *((batched_nms, split_thr) for split_thr in (10, 10000)),
    *((roi_align, 30, n, aligned, turn) for n in (0, 2) for aligned in BOTH for turn in BOTH),
    (roi_align, 0, 0, True, True),
]


@needs_compiled
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0].__name__}{case[1:]}")
def test_equal_to_compiled_mmcv(case):
    assert_equal_to_compiled(*case)


def shapely_overlaps(first, second, mode="iou"):
    def outlines(boxes):
        return [
            affinity.rotate(
                shapely.box(x - w / 2, y - h / 2, x + w / 2, y + h / 2), angle, use_radians=True
            )
            for x, y, w, h, angle in boxes.tolist()
        ]

    first, second = [[each] for each in outlines(first)], outlines(second)
    # Without a grid, GEOS can miss the overlap of outlines that all but coincide.
    shared = shapely.area(shapely.intersection(first, second, grid_size=1e-9))
    whole = shapely.area(first) + (shapely.area(second) - shared) * (mode == "iou")
    return torch.from_numpy(shared / whole).float()


def boxes_on_a_grid(count):
    """Equal boxes, shared edges and touching corners, which defeat a clipper that sorts points."""
    steps = torch.randint(1, 5, (count, 5))
    return steps * torch.tensor([1, 1, 2, 2, math.pi / 4])


def distant_boxes(count):
    return random_boxes(count) + torch.tensor([30_000, 30_000, 0, 0, 0])


def boxes_of_all_sizes(count):
    boxes = random_boxes(count)
    boxes[:, 2:4] *= 10 ** (torch.rand(count, 1) * 3 - 1)
    return boxes


@pytest.mark.parametrize("mode", ["iou", "iof"])
@pytest.mark.parametrize("make", [random_boxes, boxes_on_a_grid, distant_boxes, boxes_of_all_sizes])
def test_overlaps_equal_shapelys(make, mode):
    first = make(60)
    second = torch.cat([first[:10], make(20)])
    expected = shapely_overlaps(first, second, mode)
    mirror = torch.tensor([1, 1, 1, 1, -1])
    with substitutes():
        actual = [
            mmcv.ops.box_iou_rotated(first, second, mode),
            mmcv.ops.box_iou_rotated(first * mirror, second * mirror, mode, clockwise=False),
            mmcv.ops.box_iou_rotated(
                first.repeat_interleave(30, 0), second.repeat(60, 1), mode, aligned=True
            ).view(60, 30),
        ]
    assert_all_close(actual, [expected] * 3, 2e-5)
    assert all(0 <= each.min() <= each.max() <= 1 for each in actual)


def test_boxes_that_are_apart_overlap_by_exactly_zero():
    first, second = random_boxes(60), random_boxes(30)
    is_apart = shapely_overlaps(first, second) == 0
    with substitutes():
        assert mmcv.ops.box_iou_rotated(first, second)[is_apart].unique().tolist() == [0]


def test_overlaps_of_no_boxes_and_of_boxes_without_area():
    boxes = torch.tensor([[5.0, 5, 4, 2, 1], [5, 5, 0, 2, 1], [5, 5, 0, 0, 0]])
    with substitutes():
        assert mmcv.ops.box_iou_rotated(boxes, boxes[:0]).shape == (3, 0)
        assert mmcv.ops.box_iou_rotated(boxes[:0], boxes).shape == (0, 3)
        for mode in ("iou", "iof"):
            assert mmcv.ops.box_iou_rotated(boxes, boxes, mode).flatten().tolist() == [1] + [0] * 8


@pytest.mark.parametrize(("threshold", "classes"), [(0.1, 1), (0.5, 1), (0.1, 4)])
def test_nms_equals_the_greedy_loop(threshold, classes):
    boxes, scores, labels = random_boxes(120), torch.rand(120), torch.randint(classes, (120,))
    clashes = (shapely_overlaps(boxes, boxes) > threshold) & (labels[:, None] == labels)
    expected = []
    for index in scores.argsort(descending=True).tolist():
        if not clashes[index, expected].any():
            expected.append(index)
    settings = {"type": "nms_rotated", "iou_threshold": threshold}
    with substitutes():
        assert mmcv.ops.batched_nms(boxes, scores, labels, settings)[1].tolist() == expected


@pytest.mark.parametrize("aligned", BOTH)
@pytest.mark.parametrize("sampling", [0, 2])
def test_upright_roi_align_equals_torchvisions(sampling, aligned):
    rois, features = random_rois(30), torch.randn(2, 3, 20, 24)
    rois[:, 5] = 0
    rois[:, 3:5] += 4  # unaligned, the two enlarge a box below a pixel in different ways
    corners = torch.cat(
        [rois[:, :1], torchvision.ops.box_convert(rois[:, 1:5], "cxcywh", "xyxy")], 1
    )
    settings = (3, 5), 0.25, sampling, aligned
    expected = with_gradients(lambda x: torchvision.ops.roi_align(x, corners, *settings), features)
    with substitutes():
        actual = with_gradients(
            lambda x: mmcv.ops.roi_align_rotated(x, rois, *settings, True), features
        )
    assert_all_close(actual, expected)


@pytest.mark.parametrize("clockwise", BOTH)
@pytest.mark.parametrize("sampling", [0, 2])
def test_roi_align_equals_pooling_a_turned_crop(sampling, clockwise):
    rois, features = random_rois(12).double(), torch.randn(2, 3, 40, 40).double()
    rois[:, 1:3] += 32  # inside the map, beyond which grid_sample has other rules

    def pool(features, image, x, y, width, height, angle):
        cos, sin = math.cos(angle), math.sin(angle if clockwise else -angle)
        grid = [sampling or math.ceil(side / 4 / bins) for side, bins in [(height, 3), (width, 5)]]
        affine = [
            [width * cos, -height * sin, 2 * x - 160],
            [width * sin, height * cos, 2 * y - 160],
        ]
        places = F.affine_grid(
            features.new_tensor([affine]) / 160, [1, 3, 3 * grid[0], 5 * grid[1]], False
        )
        crop = F.grid_sample(features[None, int(image)], places, align_corners=False)
        return F.avg_pool2d(crop, grid)

    expected = with_gradients(
        lambda x: torch.cat([pool(x, *roi) for roi in rois.tolist()]), features
    )
    layer = mmcv.ops.RoIAlignRotated((3, 5), 0.25, sampling, clockwise=clockwise)
    with substitutes():
        for layout in (torch.contiguous_format, torch.channels_last):
            maps = features.contiguous(memory_format=layout)
            assert_all_close(with_gradients(lambda x: layer(x, rois), maps), expected, 1e-10)


@pytest.mark.parametrize("sampling", [0, 2])
def test_a_roi_that_is_not_finite_pools_zeros(sampling):
    rois = torch.tensor([[0, math.nan, 4, 2, 2, 1], [0, 4, 4, math.inf, 2, 1], [0, 4, 4, 2, 2, 1]])
    with substitutes():
        pooled = mmcv.ops.RoIAlignRotated(1, 1, sampling)(torch.ones(1, 1, 8, 8), rois)
    assert pooled.flatten().tolist() == pytest.approx([0, 0, 1])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_rounded_only_at_the_end(dtype):
    rois, features = random_rois(20).to(dtype), torch.randn(2, 3, 20, 24).to(dtype)

    def results(rois, features):
        features = features.clone().requires_grad_()
        pooled = mmcv.ops.RoIAlignRotated(3, 0.25, 2)(features, rois)
        pooled.sum().backward()
        return [pooled, features.grad, mmcv.ops.box_iou_rotated(rois[:, 1:], rois[:, 1:])]

    with substitutes():
        expected = [each.to(dtype) for each in results(rois.float(), features.float())]
        assert_all_close(results(rois, features), expected, 0)
