"""Making sure that a toolbox's backbone gets its pretrained weights whole.

Unlike ours, it skips whatever does not fit, and trains on with those tensors random.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from mmengine.hooks import Hook
from mmengine.logging import print_log
from torch import Tensor, nn

from mmswin.checkpoint import origins, resnet
from mmswin.checkpoint.read import Checkpoint
from mmswin.checkpoint.strict import learned_tensors, unwrapped
from mmswin.errors import CheckpointError
from mmswin.wording import counted, shown


def require_fit(
    backbone: nn.Module,
    offered: Mapping[str, Tensor],
    source: str,
    config: Mapping[str, Any] | None = None,
) -> None:
    """Named additions, such as deformable offsets or output norms, may be new. Nothing else may.

    ``config`` is that of the source's model folder.
    """
    offered, is_resnet = dict(offered), resnet.is_resnet(backbone)
    if is_resnet:
        resnet.rename(offered, "", backbone)
    problem = _unfilled(backbone, offered) or (is_resnet and _left_over(backbone, offered))
    if problem:
        problem += ". Give the backbone the type, depth and groups of these weights"
        if is_resnet and (found := resnet.arguments_for(offered)):
            settings = ", ".join(f"{name}={value}" for name, value in found.items())
            problem += f", which are a {'ResNeXt' if 'groups' in found else 'ResNet'}'s: {settings}"
    elif is_resnet:
        problem = resnet.hidden_misfit(backbone, config or {})
    if problem:
        name = type(backbone).__name__
        raise CheckpointError(f"{shown(source)} does not fit this {name}: {problem}.")


def _unfilled(backbone: nn.Module, offered: Mapping[str, Tensor]) -> str | None:
    tensors, misfits = learned_tensors(backbone), {}
    first = next(iter(tensors), "")
    for name, tensor in tensors.items():
        if name not in offered:
            if not _is_addition(name, first, tensors, offered):
                misfits[name] = "which the file lacks"
        elif offered[name].shape != tensor.shape:
            takes_other_bands = name == first and tensor.ndim == 4 and tensor.shape[1] != 3
            if not takes_other_bands:
                shapes = list(tensor.shape), list(offered[name].shape)
                misfits[name] = "of shape {} here and {} in the file".format(*shapes)
    if not misfits:
        return None
    name, why = next(iter(misfits.items()))
    amount = f"{len(misfits):,} of its {len(tensors):,} tensors"
    return f"{amount} would stay random, such as {name}, {why}"


def _left_over(backbone: nn.Module, offered: Mapping[str, Tensor]) -> str | None:
    """A deeper ResNet's weights, or an SE-ResNet's, fill every tensor and still are another's."""
    own = backbone.state_dict()
    stages = tuple(f"{name}." for name, _ in backbone.named_children() if name.startswith("layer"))
    left = [k for k in offered if k.startswith(stages) and k.endswith(".weight") and k not in own]
    if not left:
        return None
    return f"its stages have no place for {counted(len(left), 'weight')}, such as {shown(left[0])}"


def _is_addition(
    name: str, first: str, tensors: Mapping[str, Tensor], offered: Mapping[str, Tensor]
) -> bool:
    """Judged by the largest part around the tensor of which the file has nothing."""
    words = name.split(".")
    parts = (".".join(words[:count]) + "." for count in range(1, len(words) + 1))
    part = next(each for each in parts if not any(key.startswith(each) for key in offered))
    parent, _, own_name = part[:-1].rpartition(".")
    if f"{first}.".startswith(part):  # the stem
        return False
    if own_name[-1].isdigit() and any(t.ndim > 1 for k, t in tensors.items() if k.startswith(part)):
        return not (own_name.isdigit() or own_name.startswith(("layer", "stage")))  # a whole block
    # Where the file has an unused layer beside it, that is this one under another name.
    unused = (key for key in offered if key.endswith(".weight") and key not in tensors)
    return not (parent and any(key.rsplit(".", 2)[0] == parent for key in unused))


class ForeignWeightsHook(Hook):
    """Watches whatever a run loads into the backbone, by ``init_cfg`` or by ``load_from``."""

    def __init__(self) -> None:
        self._offered: dict[str, dict[str, Tensor]] = {}  # to each part where a load began
        self._origins: dict[str, Checkpoint] = {}  # of a ResNet's tensors, without them
        self._handles: list[Any] = []

    def before_run(self, runner: Any) -> None:
        for name, module in unwrapped(runner.model).get_submodule("backbone").named_modules():
            # By then the backbone has renamed and resized what it wants to.
            watch = partial(self._note, name, module)
            self._handles.append(module._register_load_state_dict_pre_hook(watch))

    def _note(
        self, name: str, module: nn.Module, state: dict[str, Any], prefix: str, *_: Any
    ) -> None:
        if resnet.is_resnet(module):
            resnet.rename(state, prefix, module)
            self._origins[name] = replace(origins.recall(state), content={})
        roots = (root for root in self._offered if not root or f"{name}.".startswith(f"{root}."))
        root = next(roots, name)
        inside = f"{name}.".removeprefix(f"{root}.").lstrip(".")
        self._offered.setdefault(root, {}).update(
            (inside + key.removeprefix(prefix), tensor.to("meta"))
            for key, tensor in state.items()
            if key.startswith(prefix) and isinstance(tensor, Tensor)
        )

    def before_train(self, runner: Any) -> None:
        for handle in self._handles:
            handle.remove()
        backbone = unwrapped(runner.model).get_submodule("backbone")
        for root, offered in self._offered.items():
            part = backbone.get_submodule(root)
            own = getattr(part, "init_cfg", None)
            named = own.get("checkpoint") if isinstance(own, Mapping) else None
            source = named or runner.cfg.get("load_from") or "Its checkpoint"
            origin = self._origins.get(root)
            require_fit(part, offered, source, origin.config if origin else None)
            if origin:
                _check_normalisation(origin, unwrapped(runner.model))


def _check_normalisation(origin: Checkpoint, model: nn.Module) -> None:
    """Only a warning, since a mean and std may have been measured on the data."""
    stated, own = origin.normalisation(), getattr(model, "data_preprocessor", None)
    if not stated or not hasattr(own, "std"):
        return
    used = [value for key in ("mean", "std") for value in getattr(own, key).flatten().tolist()]
    wanted = [*stated["mean"], *stated["std"]]
    if len(used) == 6 and any(abs(a - b) > 1 for a, b in zip(used, wanted, strict=True)):
        message = (
            f"{shown(origin.name)} learned on RGB with mean={stated['mean']} and "
            f"std={stated['std']}, and model.data_preprocessor has others."
        )
        print_log(message, logger="current", level=logging.WARNING)
