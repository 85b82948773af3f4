"""One file for every size, against the eager model at sizes that the export's own check lacks."""

import pytest
import torch

import mmswin
from mmswin.backbones.deit import DeiT
from mmswin.equivariant.swin import centred
from mmswin.ops import SMALL_MAP_RULES, WindowGeometry
from tests.export.files import OnnxFile
from tests.helpers import assert_all_close, randomise

V1, V2 = mmswin.SwinTransformer, mmswin.SwinTransformerV2
TWO = {"embed_dims": 8, "depths": (2, 2), "num_heads": (1, 2)}
ONE = {"embed_dims": 16, "depths": (2,), "num_heads": (2,)}
SHAPES = [(1, 1, 1), (3, 28, 28), (2, 29, 57), (1, 9, 120), (2, 131, 22)]

MODELS = {
    "v2": lambda: V2(**TWO, small_map="shrink", use_abs_pos_embed=True),
    "timm": lambda: V1(**ONE, small_map="shrink_axis", pad_after_shift=True, qkv_bias=False),
    "torchvision": lambda: V2(**ONE, small_map="unshift_axis", pretrained_window_sizes=5),
    "equivariant": lambda: mmswin.EquivariantSwin(embed_dims=16, depths=(2, 1), num_heads=(2, 2)),
    "equivariant-v2": lambda: mmswin.EquivariantSwinV2(
        "C4", output="invariant", **ONE, small_map="shrink_axis", lift=True
    ),
    "centred": lambda: mmswin.EquivariantSwin("C4", **ONE, attention="coupled"),
    "padded": lambda: V1(**ONE, attn_method="padded", small_map="shrink"),
    "sliding": lambda: V1(**ONE, attn_method="sliding"),
    "performer": lambda: V1(**ONE, attn_method="performer"),
    "deit": lambda: DeiT(embed_dims=16, num_layers=1, in_channels=5),
}


@pytest.mark.parametrize("name", MODELS)
def test_one_file_serves_every_size(name, tmp_path):
    if name == "deit" and torch.__version__ < (2, 2):
        pytest.skip("this torch cannot export DeiT's pooling")
    model = randomise(MODELS[name]()).eval()
    file = OnnxFile(mmswin.export_onnx(model, tmp_path / "a.onnx").path)
    for batch, height, width in SHAPES:
        image = torch.randn(batch, model.in_channels, height, width)
        assert_all_close(file(image), model(image))


def test_the_file_gives_what_mmdets_swin_does(tmp_path):
    from mmdet.models.backbones import SwinTransformer as Builtin

    model, builtin = randomise(V1(**TWO)), Builtin(**TWO, out_indices=(0, 1))
    builtin.load_state_dict(builtin.state_dict() | model.state_dict())
    builtin.eval()
    file = OnnxFile(mmswin.export_onnx(model, tmp_path / "a.onnx").path)
    assert file.shapes == {
        "image": ["batch", 3, "height", "width"],
        "map0": ["batch", 8, "height0", "width0"],
        "map1": ["batch", 16, "height1", "width1"],
    }
    for batch, height, width in SHAPES:
        image = torch.randn(batch, 3, height, width)
        assert_all_close(file(image), builtin(image))


@pytest.mark.parametrize("grid", ["square", "hexagonal"])
def test_a_vit_keeps_its_one_size(grid, tmp_path):
    group = "D4" if grid == "square" else "C3"
    model = mmswin.EquivariantViT(group, grid, 32, 5, embed_dims=24, depth=1, num_heads=1)
    file = OnnxFile(mmswin.export_onnx(randomise(model), tmp_path / "a.onnx").path)
    assert file.shapes == {"image": ["batch", 3, 32, 32], "output0": ["batch", 5]}
    image = torch.randn(4, 3, 32, 32)
    assert_all_close(file(image), [model.eval()(image)])


@pytest.mark.parametrize("rule", SMALL_MAP_RULES)
def test_the_small_map_rules_in_arithmetic(rule):
    geometry = WindowGeometry((4, 3), (2, 1))
    for height, width in torch.cartesian_prod(*2 * [torch.arange(1, 10)]).tolist():
        assert geometry.for_any_map(height, width, rule) == geometry.for_map(height, width, rule)


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("window", [2, 3, 4, 7])
def test_the_centred_windows_in_arithmetic(window, shifted):
    for length in range(1, 5 * window):
        slots = centred._slots_any_size(length, window, shifted, torch.device("cpu"))
        widths = (slots // window).unique_consecutive(return_counts=True)[1]
        assert widths.tolist() == centred.centred_windows(length, window, shifted)
