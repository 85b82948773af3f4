"""Starting from a whole model that was trained on other classes, or with other heads."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.registry import DefaultScope
from mmengine.runner import BaseLoop
from torch import Tensor, nn

from mmswin.checkpoint.strict import learned_tensors, unwrapped
from mmswin.config.adaptation import heads
from mmswin.config.adaptation.mismatch import loosely
from mmswin.registry import HOOKS
from mmswin.runs.trained import build_model, stored_metainfo
from mmswin.wording import listed


class Matched(NamedTuple):
    tensors: dict[str, Tensor]  # for everything after the backbone
    loaded: list[str]  # the model's parts
    fresh: list[str]
    classes: list[str]  # those that keep what was learned

    def __str__(self) -> str:
        story = [listed(["backbone", *self.loaded], 8)]
        if self.fresh:
            story.append(f"not {listed(self.fresh, 8)}, which it has in no such shape")
        if self.loaded:
            kept = f"{listed(self.classes)} matched by name" if self.classes else "none matched"
            story.append(f"of the classes, {kept}")
        return "; ".join(story)


@HOOKS.register_module()
class MatchingHeadsHook(Hook):
    """Lets ``load_from`` fill each part of the model that it fits whole, and classes by name.

    mmengine would give a class the row of whichever class had its number, and drop all rows if
    their count differs.

    Args:
        classes: Those that the checkpoint learned, in order, unless it names them itself.
    """

    priority = "HIGHEST"  # before a moving average reads the checkpoint

    def __init__(self, classes: Sequence[str] = ()) -> None:
        self._classes = classes

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        # A test loads the trained model through load_from too, and builds no training loop.
        if runner._resume or not isinstance(runner._train_loop, BaseLoop):
            return
        learned = stored_metainfo(checkpoint.get("meta") or {}, {"classes": self._classes})
        state = checkpoint.get("state_dict", checkpoint)
        wanted = runner.train_dataloader.dataset.metainfo.get("classes") or ()
        matched = match(runner.cfg, unwrapped(runner.model), state, learned["classes"], wanted)
        for key in [key for key in state if not _bare(key).startswith("backbone.")]:
            del state[key]
        state.update(matched.tensors)


def match(
    cfg: Config,
    model: nn.Module,
    offered: Mapping[str, Any],
    learned: Sequence[str],
    wanted: Sequence[str],
) -> Matched:
    """What is offered for the classes ``learned``, in the shapes of ``model`` for ``wanted``."""
    offered = {_bare(key): value for key, value in offered.items()}
    rows = {loosely(name): row for row, name in enumerate(learned)}
    pairs = {new: rows[loosely(name)] for new, name in enumerate(wanted) if loosely(name) in rows}
    count, wider = heads.class_count(cfg) or 0, _with_another_class(cfg)
    parts: dict[str, dict[str, Tensor | None]] = {}
    by_class = set()
    for name, own in learned_tensors(model).items():
        if name.startswith("backbone."):
            continue
        own, given = own.detach().cpu(), offered.get(name)
        if given is not None and wider[name] != own.shape:
            by_class.add(_part(name))
            given = _by_class(name, own, wider[name], count, given, len(learned), pairs)
        fits = given is not None and given.shape == own.shape
        parts.setdefault(_part(name), {})[name] = given if fits else None
    whole = {
        part: each for part, each in parts.items() if all(t is not None for t in each.values())
    }
    if "neck" in parts and "neck" not in whole:  # the heads learned to read another neck's maps
        whole = {}
    tensors = {name: t for each in whole.values() for name, t in each.items() if t is not None}
    kept = [wanted[new] for new in pairs] if by_class & whole.keys() else []
    return Matched(tensors, list(whole), [part for part in parts if part not in whole], kept)


def _bare(key: str) -> str:
    return key.removeprefix("module.")


def _part(name: str) -> str:
    """Such as ``neck``, ``decode_head`` or a RoI head's ``mask_head``."""
    return name.removeprefix("roi_head.").partition(".")[0]


def _with_another_class(cfg: Config) -> dict[str, torch.Size]:
    """The shapes that differ from the model's are those with a row for each class, in any head."""
    cfg = copy.deepcopy(cfg)
    heads.set_class_count(cfg, (heads.class_count(cfg) or 0) + 1)
    with torch.random.fork_rng([]), DefaultScope.overwrite_default_scope(cfg.default_scope):
        return {name: each.shape for name, each in learned_tensors(build_model(cfg)).items()}


def _by_class(
    name: str,
    own: Tensor,
    wider: torch.Size,
    count: int,
    given: Tensor,
    learned: int,
    pairs: Mapping[int, int],
) -> Tensor | None:
    """``own`` with the rows of the matched classes, and the background's, from ``given``."""
    axis = next(axis for axis, size in enumerate(own.shape) if size != wider[axis])
    each = wider[axis] - own.shape[axis]  # rows: a box's four numbers, or one for each anchor
    extra = own.shape[axis] // each - count  # the background, which comes last
    if given.ndim != own.ndim:
        return None
    if not learned:  # so its rows cannot be told apart
        return own
    ours, theirs = own.clone().movedim(axis, 0), given.movedim(axis, 0).to(own.dtype)
    if theirs.shape != (each * (learned + extra), *ours.shape[1:]):
        return None
    pairs = {**pairs, **{count + n: learned + n for n in range(extra)}}
    if "reg" in name.rsplit(".", 2)[-2]:
        target, source = (rows.unflatten(0, (-1, each)) for rows in (ours, theirs))
    else:
        target, source = (rows.unflatten(0, (each, -1)).transpose(0, 1) for rows in (ours, theirs))
    target[list(pairs)] = source[list(pairs.values())]
    return ours.movedim(0, axis)
