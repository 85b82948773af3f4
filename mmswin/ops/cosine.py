"""Swin V2's cosine similarity, as a step before plain dot-product attention."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mmswin.ops.precision import at_least_float32


def normalise_heads(qkv: Tensor, scale: Tensor) -> Tensor:
    """Give each head's key length 1 and its query length ``scale[head]``, in ``[..., 3C]``.

    In float32: a padded key is zero, and half precision rounds the guard against 0/0 to zero.
    """
    heads = scale.shape[0]
    query, key, value = qkv.unflatten(-1, (3, heads, qkv.shape[-1] // (3 * heads))).unbind(-3)
    query = F.normalize(at_least_float32(query), dim=-1) * scale[:, None]
    key = F.normalize(at_least_float32(key), dim=-1)
    return torch.stack([query.to(qkv.dtype), key.to(qkv.dtype), value], dim=-3).flatten(-3)
