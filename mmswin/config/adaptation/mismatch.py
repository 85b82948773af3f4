"""Noticing a config that prepares images, computes or counts otherwise than a checkpoint's own.

The weights fit such a config, so nothing else would complain.
"""

import copy
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.hooks import Hook

from mmswin.config import parts
from mmswin.config.adaptation import capacity, crops, heads, inputs, recipe, sizes
from mmswin.data import imagenet
from mmswin.errors import CheckpointError, as_config_error
from mmswin.settings import kind, read_settings
from mmswin.wording import shown, warn

# A backbone's arguments that change its results and no weight's shape, with their defaults.
_UNSEEN = {
    "shift_size": None,
    "small_map": "shift",
    "pad_after_shift": False,
    "qk_scale": None,
    "act_cfg": {"type": "GELU"},
    "style": "pytorch",
}
_SYNONYMS = {"television receiver": "television"}  # mmseg's name, and ADE20K's own


def loosely(name: str) -> str:
    """A class's name without the differences of spelling between toolboxes and their versions."""
    words = " ".join(re.split(r"[\s_]+", str(name).casefold().strip())).strip()
    return _SYNONYMS.get(words, words)


def repeat_adaptation(cfg: Config, trained: Mapping[str, Any], count: int) -> None:
    """Change a recipe as ``--data`` did for training. Only numbers come from the checkpoint."""
    heads.set_class_count(cfg, count)
    capacity.repeat(cfg, trained)
    record = trained[parts.RECORD]
    if (record.get("head_width") or record.get("recipe")) and (width := heads.width(trained)):
        heads.set_width(cfg, width)
    if recipe.KEY in cfg:
        recipe.repeat(cfg, trained)
    elif record.get("crop") and cfg.default_scope == "mmpretrain" and sizes.has_one_size(cfg):
        crops.set_crop(cfg, record["crop"])
    if record.get("crop") or record.get("recipe"):
        crops.repeat_windows(cfg, trained)
    if heads.semantic_branch(cfg) and not heads.semantic_branch(trained):
        heads.remove_semantic_branch(cfg)
    if heads.draws_masks(cfg) and not heads.draws_masks(trained):
        heads.remove_mask_head(cfg)
    if heads.group_counts(trained) and not heads.batch_norms(trained):
        heads.use_group_norm(cfg)
    then, now = inputs.inputs_of(trained), inputs.inputs_of(cfg)
    inputs.set_inputs(cfg, inputs.Inputs(then.reader) if then[1:] == now[1:] else then)
    size = sizes.tested_sizes(trained)
    if size != sizes.tested_sizes(cfg):
        if (factor := record.get("zoom", 1)) != 1:
            sizes.zoom(cfg, factor)
        elif cfg.default_scope == "mmpretrain" and not sizes.tested_sizes(cfg):
            parts.test_pipeline(cfg).insert(1, {"type": "Resize", "scale": tuple(size[0])})


def require_trained_inputs(
    cfg: Config, checkpoint: str, trained: Mapping[str, Any], is_meant: bool = False
) -> None:
    """A difference that ``is_meant``, or is in a generated config, gets only a warning."""
    if parts.RECORD not in trained:
        return
    with as_config_error(f"Cannot compare {cfg.filename} with the config in {checkpoint}"):
        ours, theirs = _view(cfg), _view(trained)
    if differing := [name for name in theirs if ours[name] != theirs[name]]:
        message = (
            f"{checkpoint} was trained with --data, and {cfg.filename} differs from that run in "
            f"{' and '.join(differing)}. Its own config is {_own_config(checkpoint, trained)}."
        )
        if parts.RECORD not in cfg and not is_meant:
            raise CheckpointError(f"{message} Give that as the config.")
        warn(message)


def require_trained_backbone(
    cfg: Config, checkpoint: str, trained: Mapping[str, Any], options: Collection[str]
) -> None:
    """Refuse, say, an unshifted ablation's weights in the ordinary Swin, unless ``options`` ask."""
    then, now = ((each.get("model") or {}).get("backbone") or {} for each in (trained, cfg))
    # Another class has other defaults, but mmdet's and mmseg's Swin have ours.
    is_stock_pair = kind(then) == kind(now) and cfg.get("default_scope") != "mmpretrain"
    if not then or not (is_stock_pair or then.get("type") == now.get("type")):
        return
    for name in _UNSEEN:
        if _effective(then, name) != _effective(now, name):
            key = f"model.backbone.{name}"
            message = (
                f"{checkpoint} was trained with {key}={then.get(name, _UNSEEN[name])!r}, and "
                f"{cfg.filename} has {now.get(name, _UNSEEN[name])!r}, so the results are not "
                "that model's."
            )
            if not any(option.startswith(key) for option in options):
                raise CheckpointError(
                    f"{message} Leave the config out, or ask for this with --cfg-options."
                )
            warn(message)


def _effective(backbone: Mapping[str, Any], name: str) -> Any:
    value: Any = _UNSEEN[name] if backbone.get(name) is None else backbone[name]
    if name == "shift_size" and value is None:
        value = backbone.get("window_size", 8 if kind(backbone).endswith("V2") else 7)
        value = [size // 2 for size in value] if isinstance(value, Sequence) else value // 2
        return _effective({name: value}, name)
    if isinstance(value, list | tuple):
        return value[0] if len(set(value)) == 1 else list(value)
    return value


def require_trained_classes(
    checkpoint: str, learned: Mapping[str, Any], scored: Mapping[str, Any]
) -> None:
    """Both are a data set's ``metainfo``. A toolbox's evaluator compares labels by position."""
    ours, theirs = (list(each.get("classes") or ()) for each in (learned, scored))
    if len(ours) == len(theirs) == 1000:
        ours, theirs = list(imagenet.as_ids(ours)), list(imagenet.as_ids(theirs))
    shifts = [each.get("reduce_zero_label") for each in (learned, scored)]
    problem = None
    if None not in shifts and bool(shifts[0]) != bool(shifts[1]):
        problem = f"with reduce_zero_label={shifts[0]}, and the test data has {shifts[1]}"
    for label, (one, other) in enumerate(zip(ours, theirs, strict=False)):
        if loosely(one) != loosely(other):
            problem = f"label {label} as {shown(one)}, and in the test data it is {shown(other)}"
            break
    if problem:
        raise CheckpointError(
            f"{checkpoint} learned {problem}, so the wrong classes would be scored. Pass --data "
            "DIR, which matches classes by name, or correct the config's test data set."
        )


class TrainedInputsHook(Hook):
    """``require_trained_inputs`` for a run that resumes."""

    def __init__(self, cfg: Config, checkpoint: str) -> None:
        self._cfg, self._checkpoint = copy.deepcopy(cfg), checkpoint

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        trained = read_settings((checkpoint.get("meta") or {}).get("cfg"))
        require_trained_inputs(self._cfg, self._checkpoint, trained)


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
