"""Noticing a config that prepares images, or computes, otherwise than a checkpoint's own.

The weights fit such a config, so nothing else would complain.
"""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.hooks import Hook

from mmswin.config import parts
from mmswin.config.adaptation import inputs, sizes
from mmswin.errors import CheckpointError, as_config_error
from mmswin.settings import read_settings
from mmswin.wording import listed, shown, warn

# A backbone's arguments that change its results and no weight's shape, with their defaults.
_UNSEEN = {
    "shift_size": None,
    "small_map": "shift",
    "pad_after_shift": False,
    "qk_scale": None,
    "act_cfg": {"type": "GELU"},
    "style": "pytorch",
}


def require_trained_inputs(cfg: Config, checkpoint: str, meta: Mapping[str, Any]) -> None:
    """A generated config gets only a warning, as it may have been edited on purpose."""
    trained = read_settings(meta.get("cfg"))
    if parts.RECORD not in trained:
        return
    with as_config_error(f"Cannot compare {cfg.filename} with the config in {checkpoint}"):
        ours, theirs = _view(cfg), _view(trained)
    if differing := [name for name in theirs if ours[name] != theirs[name]]:
        message = (
            f"{checkpoint} was trained with --data, and {cfg.filename} differs from that run in "
            f"{' and '.join(differing)}. Its own config is {_own_config(checkpoint, trained)}."
        )
        if parts.RECORD not in cfg:
            raise CheckpointError(f"{message} Give that as CONFIG.")
        warn(message)


def warn_of_other_backbone(cfg: Config, checkpoint: str, meta: Mapping[str, Any]) -> None:
    """Such as an unshifted ablation's weights in the ordinary Swin."""
    trained = (read_settings(meta.get("cfg")).get("model") or {}).get("backbone") or {}
    ours = cfg.model.get("backbone") or {}
    if not trained or trained.get("type") != ours.get("type"):  # another class has other defaults
        return
    for name, default in _UNSEEN.items():
        then, now = (default if each.get(name) is None else each[name] for each in (trained, ours))
        if then != now:
            warn(
                f"{checkpoint} was trained with model.backbone.{name}={then!r}, and {cfg.filename} "
                f"has {now!r}, so the results are not that model's. Give its own config."
            )


class TrainedInputsHook(Hook):
    """The same for a runner, which is the one to read the checkpoint."""

    def __init__(self, cfg: Config, checkpoint: str) -> None:
        self._cfg, self._checkpoint = copy.deepcopy(cfg), checkpoint
        self._meta: Mapping[str, Any] = {}

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        self._meta = checkpoint.get("meta") or {}
        require_trained_inputs(self._cfg, self._checkpoint, self._meta)

    def before_test(self, runner: Any) -> None:
        warn_of_other_backbone(self._cfg, self._checkpoint, self._meta)
        trained = read_settings(self._meta.get("cfg"))
        learned = (trained.get("metainfo") or {}).get("classes") or ()
        scored = getattr(runner.test_dataloader.dataset, "metainfo", {}).get("classes") or learned
        if parts.RECORD in trained and learned and tuple(scored) != tuple(learned):
            warn(
                f"{self._checkpoint} learned {listed(learned)}, and is scored by position against "
                f"{listed(scored)}. Pass --data DIR, which matches classes by name."
            )


def _view(cfg: Any) -> dict[str, Any]:
    """What adapting may change about a test image, without changing a weight's shape."""
    reader, mean, std = inputs.inputs_of(cfg)
    reader = reader or {}
    return {
        "image size": sizes.tested_sizes(cfg),
        "bands": (reader.get("bands"), inputs.Inputs(reader).channels),
        "value range": reader.get("value_range"),
        "normalisation": (list(mean or ()), list(std or ())),
    }


def _own_config(checkpoint: str, trained: Mapping[str, Any]) -> str:
    """A later run may have replaced the work folder's, but each keeps a copy with its logs."""
    folder = Path(checkpoint).expanduser().parent
    for file in [*sorted(folder.glob("*.py")), *sorted(folder.glob("*/vis_data/config.py"))]:
        found = read_settings(file.read_text("utf-8", "replace"))
        if found.get(parts.RECORD) == trained[parts.RECORD] and _view(found) == _view(trained):
            return str(file)
    return f"the one that training wrote into {shown(trained.get('work_dir'))}"
