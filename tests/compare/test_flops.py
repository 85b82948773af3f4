import copy

import pytest
import torch
from mmengine.registry import MODELS, DefaultScope
from torch import nn

import mmswin
from mmswin.compare.flops import count_flops, count_parameters
from mmswin.ops.backends import backend_refusals
from mmswin.runs.config import load_config

SMALL = {"embed_dims": 16, "depths": (2, 2, 2, 2), "num_heads": (1, 2, 4, 8), "window_size": 4}


def by_the_paper(width, height, embed_dims, depths, window_size, **_):
    """Equation 2 for attention, with the MLP, the patch embedding and the merging."""
    tokens, channels = width * height // 16, embed_dims
    total = tokens * 48 * channels
    for stage, depth in enumerate(depths):
        if stage:
            tokens, channels = tokens // 4, channels * 2
            total += tokens * 2 * channels * channels
        attention = 4 * tokens * channels**2 + 2 * window_size**2 * tokens * channels
        total += depth * (attention + 8 * tokens * channels**2)
    return total


def build(config, device="cpu", **options):
    cfg = load_config(config, options)
    with DefaultScope.overwrite_default_scope(cfg.default_scope), torch.device(device):
        return MODELS.build(cfg.model)


@pytest.mark.parametrize("backend", ["cpu", "sdpa", "reference", "mmdet"])
def test_swin_follows_the_papers_formula_on_every_back_end(backend):
    if backend == "mmdet":
        from mmdet.models import SwinTransformer

        model = SwinTransformer(**SMALL)
    elif reason := backend_refusals()[backend]:
        pytest.skip(reason)
    else:
        model = mmswin.SwinTransformer(**SMALL, attn_backend=backend)
    assert count_flops(model, (256, 128)) == by_the_paper(256, 128, **SMALL)


def test_the_fused_equivariant_layers_count_like_the_plain_ones():
    fused, plain = (
        count_flops(mmswin.EquivariantSwin("C4", **SMALL, attn_backend=backend), (64, 64))
        for backend in ("auto", "reference")
    )
    assert fused == plain > 0


@pytest.mark.parametrize(
    ("config", "size", "published"),
    [
        ("cascade-mask-rcnn_r50_fpn_3x_coco", (1280, 800), 739),
        ("cascade-mask-rcnn_swin-t_fpn_3x_coco", (1280, 800), 745),
        ("upernet_swin-t_160k_ade20k-512x512", (2048, 512), 945),
    ],
)
def test_published_rows(config, size, published):
    assert count_flops(build(config, "meta"), size) / 1e9 == pytest.approx(published, rel=0.03)


def test_heads_count_at_their_configured_numbers_of_boxes():
    def count(proposals, objects):
        options = {
            "model.test_cfg.rpn.max_per_img": proposals,
            "model.test_cfg.rcnn.max_per_img": objects,
        }
        return count_flops(build("cascade-mask-rcnn_r50_fpn_3x_coco", "meta", **options), (64, 64))

    box = 4 * 49 * 9 * 256**2 + 49 * 256 * 1024 + 1024 * (81 + 320)
    mask = 4 * 196 * 9 * 256**2 + 196 * 4 * 256**2 + 784 * 256 * 80
    assert count(20, 7) - count(10, 2) == 3 * (10 * box + 5 * mask)


@pytest.mark.parametrize(("name", "fields"), [("DeformConv2d", 18), ("ModulatedDeformConv2d", 27)])
def test_deformable_convolution(name, fields):
    import mmcv.ops

    layer = getattr(mmcv.ops, f"{name}Pack")(8, 16, 3, padding=1, groups=2)
    assert count_flops(layer, (96, 64), channels=8) == 96 * 64 * 9 * (16 * 4 + fields * 8)


def test_torchs_own_attention_layer():
    class Encoder(nn.TransformerEncoderLayer):
        def forward(self, image):
            return super().forward(image.flatten(2).mT)

    model, tokens = Encoder(16, 2, 32, batch_first=True), 12 * 10
    expected = tokens * (4 * 16**2 + 2 * 16 * 32) + 2 * tokens**2 * 16
    assert count_flops(model, (12, 10), channels=16) == expected


def test_counting_leaves_the_model_as_it_was():
    model = build("cascade-mask-rcnn_swin-micro_fpn_shapes")
    model.neck.eval()
    before = copy.deepcopy(model)
    on_cpu = count_flops(model, (256, 192))
    assert on_cpu == count_flops(
        build("cascade-mask-rcnn_swin-micro_fpn_shapes", "meta"), (256, 192)
    )
    assert count_parameters(model) == count_parameters(before)
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert [each.training for each in model.modules()] == [
        each.training for each in before.modules()
    ]
    assert "predict" not in vars(model.rpn_head)
