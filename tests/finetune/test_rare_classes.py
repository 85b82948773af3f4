"""The crop and the loss that give a rare class its share."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.structures.bbox import HorizontalBoxes
from mmdet.structures.mask import BitmapMasks, PolygonMasks
from mmseg.evaluation import IoUMetric

from mmswin.data.crops import BalancedCrop
from mmswin.seg import BatchDiceLoss
from tests.data import sets


def test_a_class_of_four_pixels_is_in_half_the_crops():
    np.random.seed(0)
    labels = np.zeros((200, 300), np.uint8)
    labels[:2, -2:], labels[100:] = 1, 255
    crop = BalancedCrop((16, 24), anywhere=0)
    crops = [crop({"img": labels + 0, "gt_seg_map": labels}) for _ in range(200)]
    assert all(c["img_shape"] == (16, 24) and (c["img"] == c["gt_seg_map"]).all() for c in crops)
    assert np.mean([(c["img"] == 1).any() for c in crops]) == pytest.approx(0.5, abs=0.1)
    assert not any((c["img"] == 255).all() for c in crops)


@given(st.integers(0, 999), st.integers(4, 60), st.booleans())
def test_boxes_and_masks_stay_on_their_objects(seed, side, as_polygons):
    np.random.seed(seed)
    boxes = [box for _, box in sets.OBJECTS["a"]]
    bitmaps, shape = np.array([sets.filled(box) for box in boxes]), (sets.HEIGHT, sets.WIDTH)
    polygons = PolygonMasks([[np.array(sets.polygon(box), float)] for box in boxes], *shape)
    results = BalancedCrop((side, side))(
        {
            "img": bitmaps[0] + 2 * bitmaps[1],
            "gt_bboxes": HorizontalBoxes(
                [[x, y, x + w, y + h] for x, y, w, h in boxes], torch.float
            ),
            "gt_bboxes_labels": np.array([1, 2]),
            "gt_ignore_flags": np.zeros(2, bool),
            "gt_masks": polygons if as_polygons else BitmapMasks(bitmaps, *shape),
        }
    )
    image, labels = results["img"], results["gt_bboxes_labels"]
    assert labels.tolist() == np.unique(image[image > 0]).tolist()
    for index, label in enumerate(labels):
        pixels = image == label
        rows, columns = np.nonzero(pixels)
        box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        assert results["gt_bboxes"].numpy()[index].tolist() == box
        np.testing.assert_array_equal(results["gt_masks"].to_ndarray()[index], pixels)
        is_sliver = 2 * pixels.sum() < np.minimum(boxes[label - 1][2:], side).prod()
        assert results["gt_ignore_flags"][index] == is_sliver


@pytest.mark.parametrize("box", [[20, 20, 40, 40], [0, 30, 99, 34]], ids=["compact", "long"])
def test_a_crop_that_shows_objects_has_one_to_learn(box):
    """Without one, mmdet's assigner makes background of the ignored ones too."""
    np.random.seed(0)
    labelled = {"gt_bboxes_labels": np.zeros(1, int), "gt_ignore_flags": np.zeros(1, bool)}
    labelled |= {"img": np.zeros((99, 99)), "gt_bboxes": HorizontalBoxes([box], torch.float)}
    crop = BalancedCrop((24, 24), anywhere=1)
    flags = {tuple(crop(dict(labelled))["gt_ignore_flags"]) for _ in range(100)}
    assert flags == {(), (False,)}


def test_the_loss_of_sure_answers_is_one_minus_mmsegs_mean_dice():
    labels, answers = torch.randint(3, (2, 8, 8)), torch.randint(4, (2, 8, 8))
    labels[0, :3] = 255
    hits, _, answered, labelled = IoUMetric.intersect_and_union(answers, labels, 4, 255)
    logits = 100.0 * torch.nn.functional.one_hot(answers).movedim(-1, 1)
    expected = 1 - (2 * hits / (answered + labelled))[:3].mean()  # the fourth has no label
    torch.testing.assert_close(BatchDiceLoss()(logits, labels), expected)


def test_a_batch_without_labels_teaches_nothing():
    logits = torch.randn(1, 3, 4, 4, requires_grad=True)
    loss = BatchDiceLoss()(logits, torch.full((1, 4, 4), 255))
    loss.backward()
    assert loss == 0
    assert not logits.grad.any()
