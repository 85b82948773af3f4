"""HTC++'s neck, heads and recipe."""

import pytest
import torch
from mmdet.models import FPN, HybridTaskCascadeRoIHead
from mmdet.structures import DetDataSample
from torch import nn

from mmswin.det.htc import GlobalAttentionFPN
from mmswin.errors import ArgumentError, DataError
from tests.configs.test_recipes import build, public_settings, read, toolbox_config
from tests.configs.test_systems import built
from tests.det.families import random_detector, shrunk
from tests.helpers import assert_all_close, randomise

HTC = "htc++_swin-b_fpn_6x_coco"


@pytest.mark.parametrize("width", [24, 16])
def test_the_neck_is_a_transformer_layer_and_then_an_fpn(width):
    shared = {"out_channels": 8, "num_outs": 3}
    neck = randomise(GlobalAttentionFPN([4, 24], embed_dims=width, head_dims=8, **shared))
    fpn = FPN([4, width], **shared)
    assert not fpn.load_state_dict(neck.state_dict(), strict=False).missing_keys
    layer = nn.TransformerEncoderLayer(
        width, width // 8, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True
    )
    block, attention = neck.global_block, neck.global_block.attn.w_msa
    layer.norm1, layer.norm2, layer.self_attn.out_proj = block.norm1, block.norm2, attention.proj
    layer.linear1, layer.linear2 = block.ffn.layers[0][0], block.ffn.layers[1]
    layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias = attention.qkv.parameters()

    fine, coarse = torch.randn(2, 4, 6, 10), torch.randn(2, 24, 3, 5, requires_grad=True)
    tokens = layer(neck.projection(coarse.permute(0, 2, 3, 1)).reshape(2, 15, width))
    expected = fpn([fine, tokens.reshape(2, 3, 5, width).permute(0, 3, 1, 2)])
    maps = neck([fine, coarse])
    assert_all_close(maps, expected)
    assert_all_close(*(torch.autograd.grad(each[0].sum(), coarse) for each in (maps, expected)))
    assert all(level.is_contiguous() for level in maps[:2])


def test_heads_must_divide_the_width():
    with pytest.raises(ArgumentError, match="40 channels, which head_dims=32"):
        GlobalAttentionFPN([20, 40], out_channels=8, num_outs=2)


def test_every_stage_gives_the_mask_that_it_was_trained_for():
    head = random_detector(shrunk("htc++")).roi_head
    maps = tuple(torch.randn(1, 16, 32 >> level, 32 >> level) for level in range(5))
    given = maps, torch.tensor([[0.0, 8, 4, 90, 70]]), head.semantic_head(maps)[1]
    mmdets = HybridTaskCascadeRoIHead._mask_forward
    expected = [mmdets(head, stage, *given, training=True)["mask_preds"] for stage in range(3)]
    assert_all_close(head._mask_forward(-1, *given, training=False)["mask_preds"], expected)
    assert len(mmdets(head, -1, *given, training=False)["mask_preds"]) == 1  # the fault
    with pytest.raises(DataError, match="learns from stuff maps"):
        head.loss(maps, [], [DetDataSample()])


def test_the_recipe_is_mmdets_htc_with_the_papers_changes():
    cfg, theirs = read(HTC), toolbox_config("mmdet", "htc/htc_x101-64x4d-dconv*")
    theirs.model.backbone = {"type": "ResNet", "depth": 18}
    assert cfg.model.test_cfg.rcnn.nms.pop("type") == "soft_nms"
    del theirs.model.test_cfg.rcnn.nms["type"]
    assert cfg.model.test_cfg == theirs.model.test_cfg
    ours, expected = build(HTC).roi_head, built(theirs.model).roi_head
    for part in ("mask_head", "semantic_head", "semantic_roi_extractor", "bbox_assigner"):
        assert public_settings(getattr(ours, part)) == public_settings(getattr(expected, part))
    steps = cfg.train_dataloader.dataset.pipeline
    assert steps.pop(2).type == "mmswin.InstaBoost"
    assert steps == theirs.train_pipeline
    assert (cfg.train_cfg.max_epochs, cfg.param_scheduler[1].milestones) == (72, [63, 69])
