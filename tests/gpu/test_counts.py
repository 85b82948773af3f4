"""Operators and bytes at an image size not seen before, against mmdet's Swin-T.

`pytest -rP` prints the figures.
"""

from functools import cache

import pytest
import torch

import mmswin
from tests.gpu.counting import WAITING, work_at_new_size

pytestmark = pytest.mark.skipif(torch.__version__ < "2.4", reason="needs more meta kernels")

COCO = (800, 1216)
MODES = pytest.mark.parametrize("training", [False, True], ids=["inference", "training"])


@cache
def model(name, **options):
    from mmdet.models import SwinTransformer

    with torch.device("cpu" if name == "mmdet" else "meta"):  # mmdet reads its rates from a tensor
        kind = SwinTransformer if name == "mmdet" else getattr(mmswin, name)
        return kind(drop_path_rate=0.2, **options)


@cache
def work(name, size, training, **options):
    found = work_at_new_size(model(name, **options), (1 + training, 3, *size), training)
    assert not set(found.operators) & set(WAITING)
    return found


def ratios(name, size, training, **options):
    ours, theirs = work(name, size, training, **options), work("mmdet", size, training)
    print(f"operators {ours.launches} / {theirs.launches}, bytes {ours.bytes} / {theirs.bytes}")
    return ours.launches / theirs.launches, ours.bytes / theirs.bytes


@MODES
@pytest.mark.parametrize("size", [COCO, (448, 448), (485, 741), (20, 28)], ids=str)
def test_swin_launches_less_than_mmdets(size, training):
    assert ratios("SwinTransformer", size, training)[0] <= 0.9


@pytest.mark.parametrize(
    ("name", "options", "training", "most_operators", "most_bytes"),
    [
        ("SwinTransformer", {}, False, 0.9, 0.644),
        ("SwinTransformer", {}, True, 0.9, 0.69),
        ("SwinTransformerV2", {}, False, 1.4, 0.92),
        ("SwinTransformerV2", {}, True, 1.6, 1.06),
        ("EquivariantSwin", {}, False, 1.6, 0.88),
        ("EquivariantSwin", {}, True, 1.65, 0.86),
        ("EquivariantSwin", {"attention": "coupled"}, False, 1.45, 1.08),
    ],
)
def test_budgets(name, options, training, most_operators, most_bytes):
    operators, moved = ratios(name, COCO, training, **options)
    assert operators <= most_operators
    assert moved <= most_bytes
