"""Copies of a model, so that the caller's is never touched."""

from copy import deepcopy
from itertools import chain
from typing import Any

from mmengine.model import is_model_wrapper
from torch import nn

from mmswin.acceleration import accelerate
from mmswin.equivariant.swin.linear import GroupLinear
from mmswin.errors import ExportError
from mmswin.ops import WindowGeometry
from mmswin.wording import first_line


def for_inference(module: nn.Module) -> nn.Module:
    """A float32 copy on the CPU, in evaluation mode, out of DDP and ``torch.compile``."""
    while is_model_wrapper(module) or hasattr(module, "_orig_mod"):
        module = module.get_submodule("_orig_mod" if hasattr(module, "_orig_mod") else "module")
    try:
        model = deepcopy(module).to("cpu").float()
    except Exception as error:  # whatever the module's attributes raise
        raise ExportError(
            f"Cannot copy the {type(module).__name__} to the CPU: {first_line(error)}"
        ) from error
    model.eval()  # which returns nothing in the built-in Swin
    accelerate(model, enabled=False)
    each: Any
    for each in model.modules():
        # A named back end would refuse to be recorded, or to run on the CPU.
        if isinstance(getattr(each, "geometry", None), WindowGeometry):
            each.backend = "auto"
    return model.requires_grad_(False)


def for_recording(model: nn.Module) -> nn.Module:
    """A copy with the same weights, whose layers take the form that suits a runtime."""
    shared = {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())}
    model = deepcopy(model, shared)
    for each in model.modules():
        if isinstance(each, GroupLinear):
            each.form = "dense"  # the transform is many tiny products
    return model
