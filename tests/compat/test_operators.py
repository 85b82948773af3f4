"""The substitute operators, through mmcv's own Python wrappers.

They are compared with the compiled ones where those exist, and with plain torch everywhere.
"""

import mmcv.ops
import pytest
import torch
import torch.nn.functional as F
import torchvision
from mmcv.ops.multi_scale_deform_attn import (
    MultiScaleDeformableAttnFunction,
    multi_scale_deformable_attn_pytorch,
)

from mmswin.errors import MissingOperatorError
from tests.compat.substitutes import (
    IS_COMPILED,
    assert_equal_to_compiled,
    needs_compiled,
    substitutes,
    with_gradients,
)
from tests.helpers import assert_all_close


def boxes_and_scores(count):
    corners = torch.rand(count, 2) * 60
    return torch.cat([corners, corners + 2 + torch.rand(count, 2) * 40], 1), torch.rand(count)


def nms(count, offset):
    return mmcv.ops.nms(*boxes_and_scores(count), 0.5, offset)


def batched_nms():
    labels = torch.randint(4, (500,))
    return mmcv.ops.batched_nms(*boxes_and_scores(500), labels, {"iou_threshold": 0.4})


def soft_nms(method, offset):
    return mmcv.ops.soft_nms(*boxes_and_scores(300), 0.3, 0.5, 0.05, method, offset)


def roi_align(count, aligned, sampling):
    rois = torch.cat([torch.randint(2, (count, 1)), boxes_and_scores(count)[0]], 1)
    layer = mmcv.ops.RoIAlign((3, 5), 0.25, sampling, aligned=aligned)
    return with_gradients(lambda features: layer(features, rois), torch.randn(2, 3, 20, 24))


def deform_conv():
    def convolve(*tensors):
        return mmcv.ops.deform_conv2d(*tensors, (2, 1), (1, 2), (1, 2), 2, 2)

    shapes = [(2, 4, 9, 8), (2, 36, 5, 8), (6, 2, 3, 3)]
    return with_gradients(convolve, *(torch.randn(shape) for shape in shapes))


def modulated_deform_conv(field, has_bias):
    def convolve(features, offset, mask, weight, bias=None):
        return mmcv.ops.modulated_deform_conv2d(features, offset, mask, weight, bias, 2, 1)

    shapes = [(2, 4, 9, 8), (2, 18, *field), (2, 9, *field), (6, 4, 3, 3), *[(6,)] * has_bias]
    return with_gradients(convolve, *(torch.randn(shape) for shape in shapes))


CASES = [
    *((nms, count, offset) for count in (0, 1000) for offset in (0, 1)),
    (batched_nms,),
    *(
        (soft_nms, method, offset)
        for method in ("naive", "linear", "gaussian")
        for offset in (0, 1)
    ),
    *((roi_align, *case) for case in [(20, True, 0), (20, False, 2), (0, True, 0)]),
    (deform_conv,),
    (modulated_deform_conv, (5, 4), True),
    (modulated_deform_conv, (9, 8), False),  # larger than the output, as DyHead passes it
]


@needs_compiled
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0].__name__}{case[1:]}")
def test_equal_to_compiled_mmcv(case):
    assert_equal_to_compiled(*case)


def test_nms_by_hand():
    boxes = torch.tensor([[0.0, 0, 2, 2], [1, 0, 3, 2], [5, 5, 6, 6]])
    scores = torch.tensor([0.6, 0.9, 0.5])
    with substitutes():
        # The first two overlap by 1/3, or by 1/2 when the far corner counts as a pixel.
        assert mmcv.ops.nms(boxes, scores, 0.4)[1].tolist() == [1, 0, 2]
        assert mmcv.ops.nms(boxes, scores, 0.4, offset=1)[1].tolist() == [1, 2]
        detections, kept = mmcv.ops.soft_nms(boxes, scores, 0.3, method="linear")
    assert kept.tolist() == [1, 2, 0]
    assert detections[:, 4].tolist() == pytest.approx([0.9, 0.5, 0.4])


@pytest.mark.parametrize("method", ["naive", "linear", "gaussian"])
@pytest.mark.parametrize("classes", [1, 7])
def test_soft_nms_equals_the_papers_loop(method, classes):
    boxes, scores = boxes_and_scores(300)
    boxes += 200 * torch.randint(classes, (300, 1))
    overlaps, current, expected = torchvision.ops.box_iou(boxes, boxes), scores.clone(), {}
    while current.max() >= 0.05:
        expected[best := int(current.argmax())] = float(current.max())
        iou = overlaps[best]
        hard = torch.where(iou < 0.3, 1, (1 - iou) * (method == "linear"))
        current *= torch.exp(-(iou**2) / 0.5) if method == "gaussian" else hard
        current[best] = 0
    with substitutes():
        detections, kept = mmcv.ops.soft_nms(boxes, scores, 0.3, 0.5, 0.05, method)
    assert kept.tolist() == list(expected)
    assert detections[:, 4].tolist() == pytest.approx(list(expected.values()), abs=1e-6)
    assert torch.equal(detections[:, :4], boxes[kept])


def test_the_private_roi_align_backward_equals_torchvisions_public_one():
    rois = torch.cat([torch.randint(2, (9, 1)), boxes_and_scores(9)[0]], 1)
    features = torch.randn(2, 3, 20, 24)
    expected = with_gradients(
        lambda x: torchvision.ops.roi_align(x, rois, (3, 5), 0.25, 2, aligned=True), features
    )
    with substitutes():
        actual = with_gradients(lambda x: mmcv.ops.roi_align(x, rois, (3, 5), 0.25, 2), features)
    assert_all_close(actual, expected)


def test_deformable_convolutions_without_offsets_are_ordinary_ones():
    features, weight, bias = torch.randn(2, 4, 9, 8), torch.randn(6, 4, 3, 3), torch.randn(6)
    offset, mask = torch.zeros(2, 18, 5, 4), torch.ones(2, 9, 5, 4)
    with substitutes():
        plain = with_gradients(
            lambda x, w: mmcv.ops.deform_conv2d(x, offset, w, 2, 1), features, weight
        )
        modulated = with_gradients(
            lambda x, w, b: mmcv.ops.modulated_deform_conv2d(x, offset, mask, w, b, 2, 1),
            *(features, weight, bias),
        )

    def convolve(x, w, b=None):
        return F.conv2d(x, w, b, 2, 1)

    assert_all_close(plain, with_gradients(convolve, features, weight))
    assert_all_close(modulated, with_gradients(convolve, features, weight, bias))


def test_focal_loss_equals_mmdets_python_version():
    from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss

    logits, labels = 3 * torch.randn(50, 6), torch.randint(7, (50,))  # 6 is the background
    one_hot = F.one_hot(labels, 7)[:, :6]
    expected = with_gradients(
        lambda x: py_sigmoid_focal_loss(x, one_hot, gamma=1.5, alpha=0.3, reduction="none"), logits
    )
    with substitutes():
        actual = with_gradients(
            lambda x: mmcv.ops.sigmoid_focal_loss(x, labels, 1.5, 0.3, None, "none"), logits
        )
    assert_all_close(actual, expected, 1e-5)


def test_deformable_attention_passes_on_every_gradient():
    shapes, starts = torch.tensor([[4, 5], [2, 3]]), torch.tensor([0, 20])
    inputs = torch.randn(2, 26, 2, 4), torch.rand(2, 7, 2, 2, 3, 2), torch.rand(2, 7, 2, 2, 3)
    expected = with_gradients(
        lambda value, *rest: multi_scale_deformable_attn_pytorch(value, shapes, *rest), *inputs
    )
    attend = MultiScaleDeformableAttnFunction.apply
    with substitutes():
        actual = with_gradients(
            lambda value, *rest: attend(value, shapes, starts, *rest, 2), *inputs
        )
    assert_all_close(actual, expected)


@pytest.mark.skipif(IS_COMPILED, reason="compiled mmcv has every operator")
def test_a_missing_operator_raises_when_called_and_names_the_remedy():
    features, rois = torch.zeros(1, 1, 4, 4), torch.zeros(1, 5)
    for layer in (mmcv.ops.RoIPool(2), mmcv.ops.RoIAlign(2, pool_mode="max")):
        with pytest.raises(MissingOperatorError, match=r"operator roi_.*compiled mmcv.*install"):
            layer(features, rois)
