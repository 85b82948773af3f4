"""How many heads a ViT has, which its tensors do not show: from its config, or else its name."""

import re
from collections.abc import Mapping

from mmswin.checkpoint.read import Checkpoint
from mmswin.settings import kind, read_settings

# The width and heads of the sizes in the ViT and DeiT papers.
_SIZES = {"t": (192, 3), "s": (384, 6), "b": (768, 12), "l": (1024, 16), "h": (1280, 16)}
_NAME = re.compile(r"(?<![a-z])(?:vit|deit)[_-]?(tiny|small|base|large|huge)(?![a-z])")


def heads_shown(checkpoint: Checkpoint, width: int) -> int | None:
    config = checkpoint.config
    backbone = (read_settings(checkpoint.meta.get("cfg")).get("model") or {}).get("backbone") or {}
    arch = backbone.get("arch")  # mmpretrain's is a name or a dict
    stated = [config.get("num_attention_heads")] + [
        part.get("num_heads")
        for part in (config.get("model_args"), backbone, arch)
        if isinstance(part, Mapping)
    ]
    if heads := next((each for each in stated if isinstance(each, int)), None):
        return heads
    if kind(backbone) == "DeiT":
        return max(width // 64, 1)
    name = f"vit-{arch}" if isinstance(arch, str) else config.get("architecture")
    return _by_name(str(name or checkpoint.model_name), width)


def _by_name(name: str, width: int) -> int | None:
    """Some models keep a size's name and change its design, as MoCo v3 does."""
    found = _NAME.search(name)
    usual_width, heads = _SIZES[found[1][0]] if found else (None, None)
    return heads if usual_width == width and "moco" not in name else None
