"""mmseg's class weights work on masks with ignored pixels."""

import pytest
import torch
import torch.nn.functional as F


def test_the_loss_is_torchs_weighted_mean():
    losses = pytest.importorskip("mmseg.models.losses")
    logits, labels = torch.randn(2, 3, 4, 5), torch.randint(3, (2, 4, 5))
    labels[:, 0] = 255

    def loss(**settings):
        return losses.CrossEntropyLoss(**settings)(logits, labels, ignore_index=255)

    weights = [0.5, 1.0, 4.0]
    expected = F.cross_entropy(logits, labels, torch.tensor(weights), ignore_index=255)
    torch.testing.assert_close(loss(class_weight=weights, avg_non_ignore=True), expected)
    torch.testing.assert_close(loss(class_weight=[1.0] * 3), loss())
