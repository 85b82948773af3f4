"""Attention in one native kernel for each pass. Half precision is computed in float32."""

import torch
from torch import Tensor

from mmswin.ops import native, overrides
from mmswin.ops.call import AttentionCall


def refusal(call: AttentionCall) -> str | None:
    reason = native.refusal(call.qkv, call.bias_table, call.pad_value)
    if reason is not None:
        return reason
    if call.qkv.dtype not in (torch.float32, torch.bfloat16, torch.float16):
        return f"it computes in float32, and qkv is {call.qkv.dtype}"
    if call.dropout_p > 0:
        return "it has no dropout on the attention weights; set attn_drop_rate=0"
    if cause := overrides.interception(overrides.ATTENTION_FUNCTIONS):
        return f"{cause}, which its kernel would bypass"
    return None


def run(call: AttentionCall) -> Tensor:
    window, shift, pad_after_shift = call.geometry
    table, pad_value = call.bias_table.float(), call.pad_value.float()
    return native.attention(call.qkv, table, pad_value, window, shift, pad_after_shift, call.scale)
