"""Telling torch.compile from an export."""

import pytest
import torch

from mmswin.ops.tracing import is_exporting

pytestmark = pytest.mark.skipif(torch.__version__ < "2.7", reason="this torch cannot tell")


class Asking(torch.nn.Module):
    def forward(self, zero):
        return zero + int(is_exporting())


@pytest.mark.parametrize("strict", [False, True])
def test_an_export_is_one(strict):
    zero = torch.zeros(1)
    assert torch.export.export(Asking(), (zero,), strict=strict).module()(zero) == 1


def test_compiling_is_no_export(monkeypatch):
    assert torch.compile(Asking(), backend="eager", fullgraph=True)(torch.zeros(1)) == 0
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: True)  # as 2.11 does there
    assert not is_exporting()
