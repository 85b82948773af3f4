"""Native CPU kernels, and the differentiable torch operators that are made of them.

From the bottom up: ``csrc/`` is built as ``recipe`` says, ``library`` loads the build, ``kernels``
checks tensors and calls it, and ``registration`` makes operators of the computations exported here.
"""

from mmswin.ops.native.argmax import argmax
from mmswin.ops.native.attention import attention
from mmswin.ops.native.attention_branch import attention_branch
from mmswin.ops.native.convolution import convolution
from mmswin.ops.native.cosine import cosine
from mmswin.ops.native.feed_forward import feed_forward
from mmswin.ops.native.group_norm import group_norm, moments
from mmswin.ops.native.layer_norm import layer_norm
from mmswin.ops.native.library import refusal
from mmswin.ops.native.project import project
from mmswin.ops.native.resample import resample
from mmswin.ops.native.roi_align import roi_align
from mmswin.ops.native.transpose import transpose

__all__ = [
    "argmax",
    "attention",
    "attention_branch",
    "convolution",
    "cosine",
    "feed_forward",
    "group_norm",
    "layer_norm",
    "moments",
    "project",
    "refusal",
    "resample",
    "roi_align",
    "transpose",
]
