"""Reading and applying ``--cfg-options``."""

import argparse
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

from mmengine.config import Config, DictAction

from mmswin.config.parts import SPLITS
from mmswin.errors import ArgumentError, as_config_error, did_you_mean
from mmswin.settings import nested_dicts
from mmswin.wording import warn

# The top-level keys that a run reads. Any other is a variable, used up while the file is parsed.
_READ_KEYS = {
    *(f"{split}_{part}" for split in SPLITS for part in ("cfg", "dataloader")),
    *("activation_checkpointing", "auto_scale_lr", "compile", "custom_hooks", "custom_imports"),
    *("data_preprocessor", "data_root", "default_hooks", "default_scope", "efficient_conv_bn_eval"),
    *("env_cfg", "experiment_name", "find_unused_parameters", "load_from", "log_level"),
    *("log_processor", "model", "model_wrapper_cfg", "optim_wrapper", "param_scheduler"),
    *("randomness", "resume", "runner_type", "strategy", "test_evaluator", "tta_model"),
    *("tta_pipeline", "val_evaluator", "visualizer", "work_dir", "accelerate"),
}


def parse_options(options: Sequence[str]) -> dict[str, Any]:
    """``KEY=VALUE`` strings as a dict, in the syntax of OpenMMLab's own scripts."""
    for option in options:
        if "=" not in option[1:]:
            raise ArgumentError(f"--cfg-options takes KEY=VALUE; got {option!r}.")
    parsed = argparse.Namespace()
    try:
        DictAction([], "options")(argparse.ArgumentParser(), parsed, options)
    except AssertionError as error:
        raise ArgumentError(f"Cannot read --cfg-options: {error}.") from error
    # A path is text, whatever commas or digits it has.
    for key, _, text in (option.partition("=") for option in options):
        if key in ("data_root", "work_dir", "load_from") and text != "None":
            parsed.options[key] = text
    return parsed.options


def as_options(given: object) -> dict[str, Any]:
    """``cfg_options`` from Python, as a dict of its own."""
    if not isinstance(given, Mapping | None):
        raise ArgumentError(f"--cfg-options takes a dict of settings; got {given!r}.")
    return dict(given or {})


def apply_options(cfg: Config, options: dict[str, Any]) -> None:
    for key in options:
        top = key.split(".")[0]
        if top == "launcher":
            raise ArgumentError("Choose the launcher with --launcher, not with --cfg-options.")
        if top not in _READ_KEYS:
            hint = did_you_mean(top, _READ_KEYS) if top not in cfg else ""
            raise ArgumentError(
                f"--cfg-options {key} would change nothing: no run reads {top!r}.{hint} Give the "
                "setting's full name, such as optim_wrapper.optimizer.lr or train_cfg.max_epochs."
            )
    if "data_root" in options:
        _move_data_root(cfg, str(options.pop("data_root")))
    elif cfg.get("data_root") and (roots := _data_roots(cfg)) and Path(cfg.data_root) not in roots:
        warn(
            f"{cfg.filename} sets data_root={cfg.data_root!r}, but its data sets still read "
            f"{min(roots)}: a variable does not reach a base's settings. To move them, pass "
            "--cfg-options data_root=DIR."
        )
    for key, value in options.items():
        _warn_if_misplaced(cfg, key)
        with as_config_error(f"Cannot apply --cfg-options {key}"):
            cfg.merge_from_dict({key: deepcopy(value)})  # which pops a _delete_


@contextmanager
def around_adapting(cfg: Config, options: Mapping[str, Any]) -> Iterator[None]:
    """Apply options before a config is adapted, which reads them, and after, so that they win."""
    if "data_root" in options:
        raise ArgumentError("--data DIR names the data already. Leave out data_root=DIR.")
    apply_options(cfg, dict(options))
    yield
    for key, value in options.items():
        # Adapting keeps a pipeline's settings, but may renumber its steps or remove a head.
        if "pipeline" not in key and isinstance(_parent_of(cfg, key), Config | dict):
            cfg.merge_from_dict({key: deepcopy(value)})


def _parent_of(cfg: Config, key: str) -> Any:
    """What holds a dotted key; None if the path to it is wrong."""
    parent: Any = cfg
    try:
        for step in key.split(".")[:-1]:
            parent = parent[int(step) if isinstance(parent, list) else step]
    except (LookupError, TypeError, ValueError):
        return None
    return parent


def _warn_if_misplaced(cfg: Config, key: str) -> None:
    """A model's train_cfg and test_cfg take any key, and ignore those that they do not know."""
    *path, leaf = key.split(".")
    if path[:2] not in (["model", "train_cfg"], ["model", "test_cfg"]):
        return
    if isinstance(parent := _parent_of(cfg, key), dict) and leaf not in parent:
        warn(
            f"--cfg-options {key} adds a setting that the model may not read. "
            f"{'.'.join(path)} has {', '.join(parent) or 'no settings'}."
        )


def _data_settings(cfg: Config) -> list[dict[str, Any]]:
    parts = [cfg.get(f"{split}_{part}") for split in SPLITS for part in ("dataloader", "evaluator")]
    return list(nested_dicts(parts))


def _data_roots(cfg: Config) -> set[Path]:
    return {Path(each["data_root"]) for each in _data_settings(cfg) if each.get("data_root")}


def _move_data_root(cfg: Config, new_root: str) -> None:
    """Make ``data_root=DIR`` reach the data sets and evaluators, which hold copies of it."""
    roots = _data_roots(cfg)
    if len(roots) != 1:
        raise ArgumentError(
            f"data_root=DIR replaces a config's one data folder, but {cfg.filename} has "
            f"{len(roots)}. Set train_dataloader.dataset.data_root and the like instead."
        )
    old_root, cfg.data_root = roots.pop(), os.path.expanduser(new_root)
    # Collected first, because two splits may share one dict, which must move only once.
    moves = [
        (settings, key, Path(cfg.data_root, Path(settings[key]).relative_to(old_root)))
        for settings in _data_settings(cfg)
        for key in ("data_root", "ann_file", "seg_prefix")
        if isinstance(settings.get(key), str)
        and Path(settings[key]).is_relative_to(old_root)
        and (key == "data_root" or "data_root" not in settings)
    ]
    for settings, key, path in moves:
        settings[key] = str(path)
