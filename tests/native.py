"""What the tests of the native kernels share."""

import contextlib
import os
from pathlib import Path
from unittest import mock

import pytest
import torch
from hypothesis import strategies as st

from mmswin.ops import WindowGeometry
from mmswin.ops.native import library

# The sanitizer's test runs the others on its own build.
FOLDER = Path(os.environ.get("MMSWIN_TEST_KERNELS", Path(library.__file__).parent))

needs_kernels = pytest.mark.skipif(library.active is None, reason=str(library.why_inactive))
each_variant = pytest.mark.parametrize("variant", library.runnable_variants())


@contextlib.contextmanager
def using(variant=None, *, threads=1, openmp=True):
    """Run on one variant of the kernels. With ``openmp=False`` they start their own threads."""
    loaded = library.Library(variant or library.active.variant, FOLDER)
    if not openmp:
        loaded.openmp = None
    with (
        mock.patch.object(library, "active", loaded),
        mock.patch.object(torch, "get_num_threads", return_value=threads),
    ):
        yield loaded


@st.composite
def geometries(draw, largest=24):
    window = draw(st.tuples(*2 * [st.integers(1, 8) | st.integers(1, largest)]))
    shift = tuple(draw(st.integers(0, side - 1)) for side in window)
    return WindowGeometry(window, shift, draw(st.booleans()))


def random_tensors(*shapes, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(shape, generator=generator) for shape in shapes]


def output_and_gradients(function, tensors, dtype=torch.float32, trainable=None):
    """``function(*tensors)``, then the gradient of each trainable tensor, all as float32."""
    trainable = trainable or [True] * len(tensors)
    leaves = [
        None if tensor is None else tensor.detach().to(dtype).requires_grad_(trains)
        for tensor, trains in zip(tensors, trainable, strict=False)
    ]
    out = function(*leaves)
    # Scaled so that sums over tokens stay near 1, which gives an absolute tolerance a meaning.
    grad = random_tensors(out.shape, seed=1)[0] / max(out.shape[:-1].numel(), 1) ** 0.5
    wanted = [leaf for leaf in leaves if leaf is not None and leaf.requires_grad]
    gradients = torch.autograd.grad(out, wanted, grad.to(out.dtype)) if wanted else ()
    return [result.detach().float() for result in (out, *gradients)]


def operators(function):
    """The names of the operators that a call runs."""
    with torch.profiler.profile() as profile:
        function()
    return {event.name for event in profile.events()}
