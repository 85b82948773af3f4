"""torchvision, whose stages and mergings alternate in one ``Sequential``."""

from mmswin.checkpoint.formats.table import ATTENTION, BLOCK, MERGING, Layout, Rule
from mmswin.checkpoint.formats.transforms import FLAT_INDEX, FUSED_V2_BIAS, MERGING_ORDER

_BLOCK = "features.{2i+1}.{j}."
_ATTENTION = _BLOCK + "attn."
_MERGING = "features.{2i+2}."

TORCHVISION = Layout(
    library="torchvision",
    title="torchvision",
    trunk=("features.",),
    rules=(
        Rule("patch_embed.projection.{p}", "features.0.0.{p}"),
        Rule("patch_embed.norm.{p}", "features.0.2.{p}"),
        Rule(BLOCK + "norm1.{p}", _BLOCK + "norm1.{p}"),
        Rule(BLOCK + "norm2.{p}", _BLOCK + "norm2.{p}"),
        Rule(BLOCK + "ffn.layers.0.0.{p}", _BLOCK + "mlp.0.{p}"),
        Rule(BLOCK + "ffn.layers.1.{p}", _BLOCK + "mlp.3.{p}"),
        *(
            Rule(ATTENTION + name, _ATTENTION + name)
            for name in (
                *("qkv.weight", "proj.{p}", "relative_position_bias_table"),
                *("logit_scale", "cpb_mlp.0.{p}", "cpb_mlp.2.{p}", "relative_coords_table"),
            )
        ),
        Rule(ATTENTION + "qkv.bias", _ATTENTION + "qkv.bias", version=1),
        Rule(
            (ATTENTION + "q_bias", ATTENTION + "v_bias"),
            _ATTENTION + "qkv.bias",
            FUSED_V2_BIAS,
            version=2,
        ),
        Rule(
            ATTENTION + "relative_position_index",
            _ATTENTION + "relative_position_index",
            FLAT_INDEX,
        ),
        Rule(MERGING + "reduction.weight", _MERGING + "reduction.weight", MERGING_ORDER),
        Rule(MERGING + "norm.{p}", _MERGING + "norm.{p}", MERGING_ORDER, version=1),
        Rule(MERGING + "norm.{p}", _MERGING + "norm.{p}", version=2),
        Rule("norm.{p}", "norm.{p}"),
        Rule("head.{p}", "head.{p}"),
    ),
    classifier_small_map="unshift_axis",
)
