"""mmdet, mmseg, mmpretrain and mmswin itself."""

from dataclasses import replace

from mmswin.checkpoint.formats.table import ATTENTION, BLOCK, MERGING, Layout, Rule, respell

_OUR_NAMES = (
    "patch_embed.projection.{p}",
    "patch_embed.norm.{p}",
    "absolute_pos_embed",
    BLOCK + "norm1.{p}",
    BLOCK + "norm2.{p}",
    BLOCK + "ffn.layers.0.0.{p}",
    BLOCK + "ffn.layers.1.{p}",
    BLOCK + "attn_mask",
    ATTENTION + "qkv.{p}",
    ATTENTION + "proj.{p}",
    ATTENTION + "relative_position_bias_table",
    ATTENTION + "relative_position_index",
    ATTENTION + "relative_coords_table",
    ATTENTION + "logit_scale",
    ATTENTION + "q_bias",
    ATTENTION + "v_bias",
    ATTENTION + "cpb_mlp.0.{p}",
    ATTENTION + "cpb_mlp.2.{p}",
    MERGING + "reduction.{p}",
    MERGING + "norm.{p}",
    "norm{i}.{p}",
    "norm.{p}",  # a classifier's final norm
)

OPENMMLAB = Layout(
    library="openmmlab",
    title="OpenMMLab",
    trunk=("patch_embed.", "stages."),
    rules=(
        *(Rule(name, name) for name in _OUR_NAMES),
        Rule(BLOCK + "attn_mask", BLOCK + "attn.attn_mask"),
        Rule("head.{p}", "../head.fc.{p}"),
    ),
)

# mmpretrain's V2 merges at the start of a stage.
MMPRETRAIN_V2 = replace(
    OPENMMLAB,
    title="mmpretrain",
    rules=respell(OPENMMLAB.rules, {MERGING: "stages.{i+1}.downsample."}),
)
