"""The window attention operator and its geometry. Needs torch alone."""

from mmswin.ops.attention import window_attention
from mmswin.ops.backends import BACKEND_CHOICES, backend_refusals
from mmswin.ops.geometry import SMALL_MAP_RULES, WindowGeometry

__all__ = [
    "BACKEND_CHOICES",
    "SMALL_MAP_RULES",
    "WindowGeometry",
    "backend_refusals",
    "window_attention",
]
