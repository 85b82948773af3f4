"""Preparing a state dict for a whole model that has our backbones in it."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from mmengine.model import BaseTTAModel, is_model_wrapper
from torch import nn

from mmswin.backbones.base import Backbone
from mmswin.backbones.weights import SwinLoader
from mmswin.checkpoint.design import DESIGN_KEY
from mmswin.checkpoint.detect import NoSwinError, find_swin, without_wrappers
from mmswin.checkpoint.read import Checkpoint


def prepare_state_dict(model: nn.Module, checkpoint: Checkpoint) -> Mapping[str, Any]:
    """The checkpoint's content with every backbone's part translated. Raises if one is refused.

    A backbone translates for itself too, but it sees only the keys under its own name, does not
    know the file's, and gets its turn after the modules before it have been overwritten.
    """
    model = _unwrapped(model)
    if not (loaders := {at: each.loader(each) for at, each in _backbones(model, "")}):
        return checkpoint.content
    state: Any = OrderedDict(checkpoint.content)
    state._metadata = getattr(checkpoint.content, "_metadata", {})
    if len(loaders) == 1 and not any(key.startswith(tuple(loaders)) for key in state):
        ((prefix, loader),) = loaders.items()
        if isinstance(loader, SwinLoader) and (
            moved := _moved_under(prefix, loader, model, checkpoint)
        ):
            state.clear()
            state.update(moved)
    parts = {key.partition(".")[0] for key in model.state_dict()}
    unexpected = [key for key in state if key.partition(".")[0] not in parts]
    for prefix, loader in loaders.items():
        loader.translate(state, prefix, checkpoint, unexpected)
    return state


def _moved_under(
    prefix: str, loader: SwinLoader, model: nn.Module, checkpoint: Checkpoint
) -> dict[str, Any]:
    """Keys for ``model`` from a file whose Swin is elsewhere; none if it has no Swin."""
    tensors = without_wrappers(checkpoint.model_tensors())
    designs = [key.removesuffix(DESIGN_KEY) for key in tensors if key.endswith(DESIGN_KEY)]
    try:
        has_design = len(designs) == 1 and DESIGN_KEY in loader.state
        weights = None if has_design else find_swin(checkpoint)
    except NoSwinError:
        return {}
    found = designs[0] if weights is None else weights.prefix
    if f".{found}".endswith(f".{prefix}"):  # the same model, inside some wrapper
        around = found.removesuffix(prefix)
        return {key.removeprefix(around): tensor for key, tensor in tensors.items()}
    if weights is None:
        return {
            prefix + k.removeprefix(found): v for k, v in tensors.items() if k.startswith(found)
        }
    own = model.state_dict()
    head = {key.replace("head.", "head.fc."): tensor for key, tensor in weights.head.items()}
    if head and all(key in own and own[key].shape == head[key].shape for key in head):
        weights = replace(weights, head={})  # mmpretrain's classifier takes it
    else:
        head = {}
    fitted = loader.fit_weights(weights, is_part=True)
    return {prefix + key: tensor for key, tensor in fitted.items()} | head


def _unwrapped(module: nn.Module) -> nn.Module:
    """mmengine leaves these wrappers out of its keys."""
    while is_model_wrapper(module) or isinstance(module, BaseTTAModel):
        module = module.get_submodule("module")
    return module


def _backbones(module: nn.Module, prefix: str) -> Iterator[tuple[str, Backbone]]:
    if isinstance(module, Backbone):
        yield prefix, module
        return
    for name, child in module.named_children():
        yield from _backbones(_unwrapped(child), f"{prefix}{name}.")
