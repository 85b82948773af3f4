"""The attention back ends, and the choice among them."""

from typing import Protocol

import torch
from torch import Tensor

from mmswin.errors import BackendError, require_choice
from mmswin.ops import reference
from mmswin.ops.backends import cpu, graph, sdpa, triton
from mmswin.ops.call import AttentionCall
from mmswin.ops.geometry import WindowGeometry
from mmswin.ops.tracing import is_tracing, is_transforming


class Backend(Protocol):
    """What each back end's module offers."""

    def refusal(self, call: AttentionCall) -> str | None:
        """Why the back end cannot run this call, or None if it can."""

    def run(self, call: AttentionCall) -> Tensor:
        """The attention output, ``[B, H, W, C]``."""


BACKENDS: dict[str, Backend] = {
    "reference": reference,
    "graph": graph,
    "sdpa": sdpa,
    "cpu": cpu,
    "triton": triton,
}
BACKEND_CHOICES = ("auto", *BACKENDS)
# Best first. The reference, which refuses nothing, follows them.
AUTO_ORDER = ("cpu", "sdpa")


def choose_backend(name: str, call: AttentionCall) -> Backend:
    """The back end that ``name`` stands for on this call."""
    # torch's fused SDPA lacks some of the derivative rules that transforms need.
    if name == "auto" and not is_transforming():
        for candidate in AUTO_ORDER:
            if BACKENDS[candidate].refusal(call) is None:
                return BACKENDS[candidate]
    if name in ("auto", "reference"):
        # A recording of the reference would hold for one size only.
        return graph if is_tracing() else reference
    require_choice("attn_backend", name, BACKEND_CHOICES)
    reason = BACKENDS[name].refusal(call)
    if reason is not None:
        raise BackendError(
            f"attn_backend={name!r} cannot run: {reason}. "
            "attn_backend='auto' picks a back end that can."
        )
    return BACKENDS[name]


def backend_refusals(device: str | torch.device = "cpu") -> dict[str, str | None]:
    """For each back end, why it cannot run a float32 Swin on ``device``, or None if it can."""
    qkv = torch.zeros(1, 7, 7, 96, device=device)
    geometry = WindowGeometry((7, 7))
    call = AttentionCall(qkv, qkv.new_zeros(169, 1), geometry, qkv.new_zeros(96), 1.0, 0.0)
    return {name: backend.refusal(call) for name, backend in BACKENDS.items()}
