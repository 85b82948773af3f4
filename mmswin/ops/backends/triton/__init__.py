"""Fused attention for NVIDIA GPUs, written in Triton.

The kernels read windows in place from the un-partitioned map and store no score matrix.
``operators`` registers them with torch, ``launch`` runs them, ``kernels`` and ``tiles`` hold the
Triton code, and ``layout`` sizes it. Triton itself is imported by the first call.
"""

import os
from importlib.util import find_spec

import torch
from torch import Tensor

from mmswin.ops.backends.triton import operators
from mmswin.ops.backends.triton.layout import MAX_HEAD_DIMS, MAX_PROGRAMS, MAX_WINDOW, Layout
from mmswin.ops.call import AttentionCall
from mmswin.ops.native.flops import inform_active_counters
from mmswin.ops.tracing import is_exporting, is_tracing, is_transforming

# Settled here, where torch.compile need not trace it. torch 2.8 brings Triton 3.4.
_IS_INSTALLED = find_spec("triton") is not None
_IS_TORCH_RECENT = torch.__version__ >= "2.8"
_IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"

if _IS_TORCH_RECENT and _IS_INSTALLED:
    operators.register()


def refusal(call: AttentionCall) -> str | None:
    return _machine_refusal(call.qkv.device) or _call_refusal(call)


def run(call: AttentionCall) -> Tensor:
    if not is_tracing():
        inform_active_counters()
    window, shift, pad_after_shift = call.geometry
    output, _ = torch.ops.mmswin.triton_attention(
        call.qkv.contiguous(),
        call.bias_table.float(),
        call.pad_value,
        window,
        shift,
        pad_after_shift,
        call.scale,
    )
    return output


def _machine_refusal(device: torch.device) -> str | None:
    if device.type != "cuda" and not (_IS_INTERPRETED and device.type == "cpu"):
        return f"it needs an NVIDIA GPU, and the input is on {device.type}"
    if not _IS_TORCH_RECENT:
        return "it needs torch 2.8 or later"
    if not _IS_INSTALLED:
        return "Triton is not installed (torch's CUDA builds for Linux bring it along)"
    if device.type == "cuda" and (
        torch.version.hip or torch.cuda.get_device_capability(device)[0] < 8
    ):
        return "it needs an NVIDIA GPU of compute capability 8.0 (Ampere) or later"
    return None


def _call_refusal(call: AttentionCall) -> str | None:
    qkv, window = call.qkv, call.geometry.window
    if is_exporting():
        return "an exported graph could not run its kernels without mmswin"
    if is_transforming():
        return "it has no rules for torch.func's transforms or for forward-mode derivatives"
    if qkv.dtype not in (torch.float16, torch.bfloat16, torch.float32):
        return f"it takes float16, bfloat16 and float32, not {qkv.dtype}"
    if _IS_INTERPRETED and qkv.dtype == torch.bfloat16:
        return "Triton's interpreter multiplies bfloat16 matrices as if they held integers"
    if call.dropout_p:
        return "it has no dropout on the attention weights (attn_drop_rate)"
    if max(window) > MAX_WINDOW:
        return f"it takes windows up to {MAX_WINDOW} a side, not {window[0]}x{window[1]}"
    if call.head_dims > MAX_HEAD_DIMS:
        return f"it takes up to {MAX_HEAD_DIMS} channels per head, not {call.head_dims}"
    rows, columns = call.geometry.axes(qkv.shape[1], qkv.shape[2])
    blocks = Layout.of(call.geometry, call.head_dims, qkv.dtype).blocks
    if qkv.shape[0] * rows.windows * columns.windows * call.heads * blocks > MAX_PROGRAMS:
        return "the batch has more windows than one CUDA grid holds, so split it"
    return None
