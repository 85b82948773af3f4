"""Hugging Face Transformers: Swin, Swinv2, and the copies inside Donut and MaskFormer."""

from dataclasses import replace

from mmswin.checkpoint.formats.table import ATTENTION, BLOCK, MERGING, Layout, Rule, respell
from mmswin.checkpoint.formats.transforms import MERGING_ORDER, SPLIT_QKV

_BLOCK = "encoder.layers.{i}.blocks.{j}."
_ATTENTION = _BLOCK + "attention.self."
_MERGING = "encoder.layers.{i}.downsample."
_QKV = tuple(_ATTENTION + part + ".{p}" for part in ("query", "key", "value"))

# The spelling of saved files, which every version of the library reads.
TRANSFORMERS = Layout(
    library="transformers",
    title="Transformers",
    trunk=("embeddings.", "encoder.layers."),
    rules=(
        Rule("patch_embed.projection.{p}", "embeddings.patch_embeddings.projection.{p}"),
        Rule("patch_embed.norm.{p}", "embeddings.norm.{p}"),
        Rule("absolute_pos_embed", "embeddings.position_embeddings"),
        Rule("mask_token", "embeddings.mask_token"),
        Rule(BLOCK + "norm1.{p}", _BLOCK + "layernorm_before.{p}"),
        Rule(BLOCK + "norm2.{p}", _BLOCK + "layernorm_after.{p}"),
        Rule(BLOCK + "ffn.layers.0.0.{p}", _BLOCK + "intermediate.dense.{p}"),
        Rule(BLOCK + "ffn.layers.1.{p}", _BLOCK + "output.dense.{p}"),
        Rule(ATTENTION + "qkv.{p}", _QKV, SPLIT_QKV),
        Rule(ATTENTION + "q_bias", _ATTENTION + "query.bias", version=2),
        Rule(ATTENTION + "v_bias", _ATTENTION + "value.bias", version=2),
        Rule(ATTENTION + "proj.{p}", _BLOCK + "attention.output.dense.{p}"),
        Rule(ATTENTION + "cpb_mlp.0.{p}", _ATTENTION + "continuous_position_bias_mlp.0.{p}"),
        Rule(ATTENTION + "cpb_mlp.2.{p}", _ATTENTION + "continuous_position_bias_mlp.2.{p}"),
        *(
            Rule(ATTENTION + name, _ATTENTION + name)
            for name in (
                *("relative_position_bias_table", "relative_position_index"),
                *("logit_scale", "relative_coords_table"),
            )
        ),
        Rule(MERGING + "reduction.weight", _MERGING + "reduction.weight", MERGING_ORDER),
        Rule(MERGING + "norm.{p}", _MERGING + "norm.{p}", MERGING_ORDER, version=1),
        Rule(MERGING + "norm.{p}", _MERGING + "norm.{p}", version=2),
        Rule("norm{i}.{p}", "hidden_states_norms.stage{i+1}.{p}", version=1),
        Rule("norm{i}.{p}", "../hidden_states_norms.stage{i+1}.{p}", version=1),
        Rule("norm{i}.{p}", "../hidden_states_norms.{i}.{p}", version=1),  # MaskFormer
        Rule("norm.{p}", "layernorm.{p}"),
        Rule("norm.{p}", "swin.layernorm.{p}"),  # unused, in a saved SwinBackbone
        Rule("head.{p}", "../classifier.{p}"),
    ),
)

# The spelling of V1's state_dict() since Transformers 5.
TRANSFORMERS_IN_MEMORY = replace(
    TRANSFORMERS,
    rules=respell(
        TRANSFORMERS.rules,
        {
            "self.query": "q_proj",
            "self.key": "k_proj",
            "self.value": "v_proj",
            "self.relative_position": "relative_position_bias.relative_position",
            "attention.output.dense": "attention.o_proj",
            "intermediate.dense": "mlp.fc1",
            "output.dense": "mlp.fc2",
        },
    ),
)
