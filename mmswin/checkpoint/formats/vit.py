"""A plain ViT or DeiT, as each library names it. Ours are the names of ``mmswin.DeiT``."""

from dataclasses import replace

from mmswin.checkpoint.formats.table import Layout, Rule, respell
from mmswin.checkpoint.formats.transforms import SPLIT_QKV

FIRST_QKV = "blocks.0.attn.w_msa.qkv.weight"
_BLOCK_PARTS = (
    *("norm1", "attn.w_msa.qkv", "attn.w_msa.proj"),
    *("norm2", "ffn.layers.0.0", "ffn.layers.1"),
)


def _blocks(start: str, *theirs: str | tuple[str, ...]) -> list[Rule]:
    """The rules for a block whose parts, in the order of ours, have these names."""
    return [
        Rule(f"blocks.{{i}}.{ours}.{{p}}", f"{start}.{{i}}.{name}.{{p}}")
        if isinstance(name, str)
        else Rule(
            f"blocks.{{i}}.{ours}.{{p}}",
            tuple(f"{start}.{{i}}.{part}.{{p}}" for part in name),
            SPLIT_QKV,
        )
        for ours, name in zip(_BLOCK_PARTS, theirs, strict=True)
    ]


def _layout(title: str, *rules: Rule) -> Layout:
    return Layout(library=title.lower(), title=title, rules=rules, trunk=())


_OWN = _layout(
    "mmswin",
    *(Rule(name, name) for name in ("cls_token", "absolute_pos_embed", "norm{i}.{p}")),
    *(Rule(name, name) for name in ("patch_embed.projection.{p}", "resample{i}.{j}.weight")),
    *_blocks("blocks", *_BLOCK_PARTS),
)
# The DeiT authors' models are timm's.
_TIMM = _layout(
    "timm",
    *(Rule(name, name) for name in ("cls_token", "dist_token", "pos_embed", "norm.{p}")),
    Rule("patch_embed.projection.{p}", "patch_embed.proj.{p}"),
    *_blocks("blocks", "norm1", "attn.qkv", "attn.proj", "norm2", "mlp.fc1", "mlp.fc2"),
)
_MMPRETRAIN = _layout(
    "mmpretrain",
    *(Rule(name, name) for name in ("cls_token", "dist_token", "pos_embed")),
    Rule("patch_embed.projection.{p}", "patch_embed.projection.{p}"),
    Rule("norm.{p}", "ln1.{p}"),
    *_blocks("layers", "ln1", "attn.qkv", "attn.proj", "ln2", "ffn.layers.0.0", "ffn.layers.1"),
)
_TRANSFORMERS = _layout(
    "Transformers",
    Rule("cls_token", "embeddings.cls_token"),
    Rule("dist_token", "embeddings.distillation_token"),
    Rule("pos_embed", "embeddings.position_embeddings"),
    Rule("patch_embed.projection.{p}", "embeddings.patch_embeddings.projection.{p}"),
    Rule("norm.{p}", "layernorm.{p}"),
    *_blocks(
        "encoder.layer",
        "layernorm_before",
        tuple(f"attention.attention.{part}" for part in ("query", "key", "value")),
        *("attention.output.dense", "layernorm_after", "intermediate.dense", "output.dense"),
    ),
)
# The spelling of state_dict() since Transformers 5.
_TRANSFORMERS_IN_MEMORY = replace(
    _TRANSFORMERS,
    rules=respell(
        _TRANSFORMERS.rules,
        {
            "encoder.layer": "layers",
            **{f"attention.{part}": f"{part[0]}_proj" for part in ("query", "key", "value")},
            "attention.output.dense": "attention.o_proj",
            "intermediate.dense": "mlp.fc1",
            "output.dense": "mlp.fc2",
        },
    ),
)

VIT_LAYOUTS = (_OWN, _TIMM, _MMPRETRAIN, _TRANSFORMERS, _TRANSFORMERS_IN_MEMORY)
