"""A loss that weighs each class alike, as mIoU does."""

from typing import Any

import torch
from torch import Tensor, nn

from mmswin.registry import MODELS


@MODELS.register_module()
class BatchDiceLoss(nn.Module):
    """One minus the mean soft Dice score of the classes that the batch has, over all its pixels.

    mmseg's ``DiceLoss`` pools the classes of each image, so a rare one counts as little as in
    cross-entropy, and it takes ignored pixels for background.
    """

    loss_name = "loss_dice"

    def __init__(self, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def forward(self, logits: Tensor, labels: Tensor, ignore_index: int = 255, **_: Any) -> Tensor:
        counts = labels != ignore_index
        labels = labels * counts
        shares = logits.float().softmax(1)
        hits = shares.gather(1, labels[:, None])[:, 0]

        def by_class(values: Tensor) -> Tensor:
            sums = shares.new_zeros(shares.shape[1])
            return sums.index_add(0, labels.flatten(), (values * counts).flatten())

        labelled = by_class(torch.ones_like(hits))
        predicted = (shares * counts[:, None]).sum((0, 2, 3))
        misses = 1 - 2 * by_class(hits) / (predicted + labelled).clamp(min=1)
        is_present = labelled > 0
        return self.loss_weight * (misses * is_present).sum() / is_present.sum().clamp(min=1)
