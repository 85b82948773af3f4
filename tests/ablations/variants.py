"""The ablations that the tests go through."""

import pytest

from mmswin import SwinTransformer
from tests.helpers import SMALL, randomise

# Those that compute something else than an ordinary Swin can, and so store their design.
DESIGNED = {
    "no bias": {"use_rel_pos_bias": False},
    "absolute": {"use_rel_pos_bias": False, "use_abs_pos_embed": True},
    "no query-key": {"use_query_key": False},
    "sliding": {"attn_method": "sliding"},
    "performer": {"attn_method": "performer", "performer_features": 24},
    "global": {"attn_method": "global"},
}
ALL = {
    **DESIGNED,
    "padded": {"attn_method": "padded"},
    "padded, no bias": {"attn_method": "padded", "use_rel_pos_bias": False},
    "padded, no query-key": {"attn_method": "padded", "use_query_key": False},
    "sliding, no bias": {"attn_method": "sliding", "use_rel_pos_bias": False},
    "sliding, no query-key": {"attn_method": "sliding", "use_query_key": False},
}


def each(variants):
    return pytest.mark.parametrize("options", variants.values(), ids=variants.keys())


def swin(seed=0, **options):
    """Two stages, with every parameter random."""
    sizes = {**SMALL, "depths": (2, 2), "num_heads": (2, 4)}
    return randomise(SwinTransformer(**{**sizes, **options}), seed).eval()
