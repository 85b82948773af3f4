"""Swin V2's cosine similarity, as a step before plain dot-product attention."""

import torch
import torch.nn.functional as F
from torch import Tensor


def normalise_heads(qkv: Tensor, scale: Tensor) -> Tensor:
    """Give each head's key length 1 and its query length ``scale[head]``, in ``[..., 3C]``.

    In float32: a padded key is zero, and half precision rounds the guard against 0/0 to zero.
    """
    heads = scale.shape[0]
    by_head = qkv.unflatten(-1, (3, heads, qkv.shape[-1] // (3 * heads)))
    wide = torch.promote_types(qkv.dtype, torch.float32)
    lengths = torch.linalg.vector_norm(by_head[..., :2, :, :], dim=-1, dtype=wide)
    wanted = F.pad(scale[None], (0, 0, 0, 1), value=1.0)  # for the query, and for the key
    factors = F.pad(wanted / lengths.clamp(min=1e-12), (0, 0, 0, 1), value=1.0)  # and the value
    return (by_head * factors[..., None]).to(qkv.dtype).flatten(-3)
