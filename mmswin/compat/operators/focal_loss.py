"""The sigmoid focal loss, which mmdet takes from mmcv on a GPU."""

from functools import partial

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from mmswin.compat.operators.gradients import write_gradients
from mmswin.ops.precision import at_least_float32


def _loss(logits: Tensor, target: Tensor, weight: Tensor, gamma: float, alpha: float) -> Tensor:
    logits = at_least_float32(logits)
    classes = torch.arange(logits.shape[1], device=logits.device)
    # The label after the last class is the background, which matches none.
    one_hot = (target[:, None] == classes).to(logits.dtype)
    loss = torchvision.ops.sigmoid_focal_loss(logits, one_hot, alpha, gamma, reduction="none")
    if weight.numel():
        loss = loss * F.pad(weight, (0, 1), value=1)[target, None]
    return loss


def sigmoid_focal_loss_forward(
    logits: Tensor, target: Tensor, weight: Tensor, output: Tensor, *, gamma: float, alpha: float
) -> None:
    output.copy_(_loss(logits, target, weight, gamma, alpha))


def sigmoid_focal_loss_backward(
    logits: Tensor, target: Tensor, weight: Tensor, grad: Tensor, *, gamma: float, alpha: float
) -> None:
    loss = partial(_loss, target=target, weight=weight, gamma=gamma, alpha=alpha)
    write_gradients(loss, [logits], None, [grad])
