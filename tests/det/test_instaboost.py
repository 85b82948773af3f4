"""Labels must follow the pixels. Each object has a colour of its own, which shows where it went."""

import numpy as np
import pytest
from mmdet.structures.bbox import HorizontalBoxes
from mmdet.structures.mask import BitmapMasks
from scipy.ndimage import binary_erosion

from mmswin.det.htc import InstaBoost
from mmswin.errors import ArgumentError, ConfigError

HEIGHT, WIDTH, BACKGROUND = 90, 120, 20
APART = [(15, 15, 45, 40), (48, 20, 75, 60), (85, 50, 105, 75)]


@pytest.fixture(autouse=True)
def _seed_numpy():
    np.random.seed(0)


def scene(boxes, crowds=(), bands=(3,), dtype=np.uint8):
    """Object n is its box less a corner, of colour 80 + 50n and stuff class n + 1."""
    stuff = np.zeros((HEIGHT, WIDTH), np.uint8)
    for index, (left, top, right, bottom) in enumerate(boxes):
        stuff[top + 4 : bottom, left:right] = stuff[top:bottom, left + 5 : right] = index + 1
    image = np.empty((*bands, HEIGHT, WIDTH), dtype)
    image[:] = np.where(stuff, 30 + 50 * stuff, BACKGROUND)
    masks = np.array([stuff == index + 1 for index in range(len(boxes))], np.uint8)
    return {
        "img": np.ascontiguousarray(np.moveaxis(image, 0, -1) if bands else image),
        "gt_bboxes": HorizontalBoxes(np.array(boxes, np.float32).reshape(-1, 4)),
        "gt_bboxes_labels": np.arange(len(boxes)),
        "gt_masks": BitmapMasks(masks, HEIGHT, WIDTH),
        "gt_ignore_flags": np.isin(np.arange(len(boxes)), crowds),
        "gt_seg_map": stuff,
    }


def corners(results):
    return results["gt_bboxes"].tensor.numpy()


@pytest.mark.parametrize(
    ("bands", "dtype"), [((3,), np.uint8), ((), np.uint8), ((3,), np.float32), ((6,), np.float32)]
)
def test_labels_follow_the_pixels(bands, dtype):
    boost = InstaBoost(prob=1, scale=(0.6, 1.4), shift=0.3, degrees=25)
    for _ in range(5):
        before = scene(APART, bands=bands, dtype=dtype)
        after = boost(dict(before))
        assert (after["img"].shape, after["img"].dtype) == (before["img"].shape, dtype)
        assert (corners(before) == APART).all()
        assert (corners(after) != APART).any(axis=1).all()
        assert (corners(after) == after["gt_masks"].get_bboxes("hbox").tensor.numpy()).all()
        masks, pixels = after["gt_masks"].masks > 0, np.atleast_3d(after["img"])[..., -1]
        for label, mask in zip(after["gt_bboxes_labels"], masks, strict=True):
            has_colour = abs(pixels - (80.0 + 50 * label)) < 2
            inside = binary_erosion(mask, np.ones((3, 3)))  # edges are blended
            assert inside.any()
            assert has_colour[inside].all()
            assert mask[binary_erosion(has_colour, np.ones((3, 3)))].all()
            assert (after["gt_seg_map"][inside] == label + 1).all()
        vacated = (before["gt_seg_map"] > 0) & ~masks.any(axis=0)
        assert (after["gt_seg_map"][vacated] == 255).all()
        assert np.median(pixels[vacated]) == pytest.approx(BACKGROUND, abs=1)


def test_objects_scale_about_their_centre_and_overlapping_ones_together():
    after = InstaBoost(1, (2, 2), 0, 0)(scene([(30, 30, 50, 50), (44, 36, 60, 48)]))
    assert corners(after).tolist() == [[15, 20, 55, 60], [43, 32, 75, 56]]


def test_an_edge_that_the_image_cuts_never_shows():
    for _ in range(10):
        boxes = corners(InstaBoost(prob=1)(scene([(0, 15, 30, 35), (0, 60, WIDTH, HEIGHT)])))
        assert (boxes[0, 0], boxes[1, 0], boxes[1, 2], boxes[1, 3]) == (0, 0, WIDTH, HEIGHT)


def test_crowds_stay_and_hidden_objects_go():
    boxes = [(63, 40, 69, 46), (30, 30, 60, 60), (20, 64, 70, 80)]
    after = InstaBoost(1, (2, 2), 0, 0)(scene(boxes, crowds=[2]))
    assert after["gt_bboxes_labels"].tolist() == [1, 2]
    assert after["gt_ignore_flags"].tolist() == [False, True]
    assert corners(after).tolist() == [[15, 15, 75, 75], [20, 64, 70, 80]]
    assert after["gt_masks"].masks.sum(axis=0).max() == 1


@pytest.mark.parametrize(("prob", "boxes"), [(0, APART), (1, [])])
def test_left_alone(prob, boxes):
    assert (InstaBoost(prob)(scene(boxes))["img"] == scene(boxes)["img"]).all()


def test_mistakes():
    with pytest.raises(ConfigError, match="after LoadAnnotations"):
        InstaBoost(prob=0)({"img": scene(APART)["img"]})
    for name, value in {"prob": 2, "scale": 1.2, "shift": 15, "degrees": (-1, 1)}.items():
        with pytest.raises(ArgumentError, match=name):
            InstaBoost(**{name: value})
