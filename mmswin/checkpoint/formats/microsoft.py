"""The authors' classifier, detector and segmentor, and timm before version 0.9."""

from mmswin.checkpoint.formats.table import ATTENTION, BLOCK, MERGING, Layout, Rule
from mmswin.checkpoint.formats.transforms import MERGING_ORDER

_BLOCK = "layers.{i}.blocks.{j}."
_MERGING = "layers.{i}.downsample."

MICROSOFT = Layout(
    library="microsoft",
    title="Microsoft",
    trunk=("patch_embed.", "layers."),
    rules=(
        Rule("patch_embed.projection.{p}", "patch_embed.proj.{p}"),
        Rule("patch_embed.norm.{p}", "patch_embed.norm.{p}"),
        Rule("absolute_pos_embed", "absolute_pos_embed"),
        Rule(BLOCK + "norm1.{p}", _BLOCK + "norm1.{p}"),
        Rule(BLOCK + "norm2.{p}", _BLOCK + "norm2.{p}"),
        Rule(BLOCK + "ffn.layers.0.0.{p}", _BLOCK + "mlp.fc1.{p}"),
        Rule(BLOCK + "ffn.layers.1.{p}", _BLOCK + "mlp.fc2.{p}"),
        Rule(BLOCK + "attn_mask", _BLOCK + "attn_mask"),
        *(
            Rule(ATTENTION + name, _BLOCK + "attn." + name)
            for name in (
                *("qkv.{p}", "proj.{p}", "relative_position_bias_table", "relative_position_index"),
                *("logit_scale", "q_bias", "v_bias", "cpb_mlp.0.{p}", "cpb_mlp.2.{p}"),
                "relative_coords_table",
            )
        ),
        # The name in the authors' SimMIM files.
        Rule(ATTENTION + "cpb_mlp.0.{p}", _BLOCK + "attn.rpe_mlp.0.{p}"),
        Rule(ATTENTION + "cpb_mlp.2.{p}", _BLOCK + "attn.rpe_mlp.2.{p}"),
        Rule(MERGING + "reduction.weight", _MERGING + "reduction.weight", MERGING_ORDER),
        Rule(MERGING + "norm.{p}", _MERGING + "norm.{p}", MERGING_ORDER, version=1),
        Rule(MERGING + "norm.{p}", _MERGING + "norm.{p}", version=2),
        Rule("norm{i}.{p}", "norm{i}.{p}"),
        Rule("norm.{p}", "norm.{p}"),
        Rule("head.{p}", "head.{p}"),
    ),
)
