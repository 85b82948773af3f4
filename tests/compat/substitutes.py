"""Running mmcv's wrappers on the substitute operators, also where compiled ones exist."""

import sys
from contextlib import contextmanager
from unittest import mock

import mmcv.ops  # noqa: F401  (loads mmcv._ext)
import pytest
import torch

from mmswin.compat import operators
from tests.helpers import assert_all_close

IS_COMPILED = hasattr(sys.modules["mmcv._ext"], "__file__")
needs_compiled = pytest.mark.skipif(
    not IS_COMPILED, reason="needs compiled mmcv: make test-classic"
)


@contextmanager
def substitutes():
    functions = {name: getattr(operators, name) for name in operators.__all__}
    with mock.patch.multiple(sys.modules["mmcv._ext"], **functions):
        yield


def with_gradients(function, *inputs):
    inputs = [tensor.clone().requires_grad_() for tensor in inputs]
    output = function(*inputs)
    return [output, *torch.autograd.grad(output.sin().sum(), inputs)]


def assert_equal_to_compiled(function, *arguments):
    torch.manual_seed(0)
    expected = function(*arguments)
    torch.manual_seed(0)
    with substitutes():
        assert_all_close(function(*arguments), expected)
