"""What a run changes in its config for itself, and leaves out of the config that it saves."""

from collections.abc import Iterable
from typing import Any

from mmengine.config import Config

from mmswin.runs.work_folder import Resumed

_LOOPS = {"EpochBasedTrainLoop": "mmswin.EpochLoop", "IterBasedTrainLoop": "mmswin.StepLoop"}


def run_settings(cfg: Config, resumed: Resumed | None) -> dict[str, Any]:
    """Where it starts, and our loops and checkpoints in place of mmengine's."""
    # With nothing to resume, a load_from is still a starting point and not a run to continue.
    changes: dict[str, Any] = {"resume": bool(resumed)}
    if resumed:
        changes["load_from"] = resumed.checkpoint
    if resumed and resumed.seed is not None:  # mmengine takes it only after building the sampler
        changes["randomness"] = {**(cfg.get("randomness") or {}), "seed": resumed.seed}

    loop = dict(cfg.get("train_cfg") or {})
    if "type" not in loop and "by_epoch" in loop:
        loop["type"] = "EpochBasedTrainLoop" if loop.pop("by_epoch") else "IterBasedTrainLoop"
    if _type_name(loop) in _LOOPS:
        changes["train_cfg"] = {**loop, "type": _LOOPS[_type_name(loop)]}

    hooks = cfg.get("default_hooks") or {}
    saving = hooks.get("checkpoint", {"type": "CheckpointHook", "interval": 1})
    if isinstance(saving, dict) and _type_name(saving) == "CheckpointHook":
        ours = {**saving, "type": "mmswin.CheckpointHook"}
        changes["default_hooks"] = {**hooks, "checkpoint": ours}
    return changes


def _type_name(settings: dict[str, Any]) -> str:
    kind = settings.get("type")
    scope, _, name = getattr(kind, "__name__", str(kind)).rpartition(".")
    return f"{scope}.{name}" if scope and scope.partition(".")[0] != "mmengine" else name


def assign(cfg: Config, keys: Iterable[str], values: dict[str, Any]) -> None:
    """Set each key, or remove it if it has no value."""
    for key in keys:
        if key in values:
            cfg[key] = values[key]
        else:
            cfg.pop(key, None)
