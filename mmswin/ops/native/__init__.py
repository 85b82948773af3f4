"""Native CPU kernels, and the differentiable torch operators that are made of them.

From the bottom up: ``csrc/`` is built as ``recipe`` says, ``library`` loads the build, ``kernels``
checks tensors and calls it, and ``registration`` turns each remaining module into an operator.
"""

from mmswin.ops.native.attention import attention
from mmswin.ops.native.eligibility import refusal

__all__ = ["attention", "refusal"]
