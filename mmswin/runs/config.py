"""Reading a config and applying ``--cfg-options``."""

import argparse
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmengine.config import Config, DictAction

from mmswin.errors import ArgumentError, ConfigError, MMSwinError, did_you_mean
from mmswin.runs import toolboxes
from mmswin.runs.catalog import find_config

SPLITS = ("train", "val", "test")
# The top-level keys that a run reads. Any other is a variable, used up while the file is parsed.
_READ_KEYS = {
    *(f"{split}_{part}" for split in SPLITS for part in ("cfg", "dataloader")),
    *("activation_checkpointing", "auto_scale_lr", "compile", "custom_hooks", "custom_imports"),
    *("data_preprocessor", "data_root", "default_hooks", "default_scope", "efficient_conv_bn_eval"),
    *("env_cfg", "experiment_name", "find_unused_parameters", "launcher", "load_from", "log_level"),
    *("log_processor", "model", "model_wrapper_cfg", "optim_wrapper", "param_scheduler"),
    *("randomness", "resume", "runner_type", "strategy", "test_evaluator", "tta_model"),
    *("tta_pipeline", "val_evaluator", "visualizer", "work_dir"),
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


def load_config(
    config: str | Path, options: Mapping[str, Any] | None = None, work_dir: Path | None = None
) -> Config:
    """Read a config by path or shipped name, apply ``options``, and import its toolbox."""
    path = find_config(config)
    if path.suffix not in (".py", ".json", ".yaml", ".yml"):
        raise ConfigError(f"{path} is not a config (.py). CONFIG comes before CHECKPOINT.")
    with blaming(f"Cannot read the config {path}"):
        cfg = Config.fromfile(str(path))
    if "model" not in cfg:
        raise ConfigError(f"{path} defines no model. `mmswin list` shows complete configs.")
    _apply_options(cfg, dict(options or {}))
    cfg.work_dir = str(work_dir or cfg.get("work_dir") or Path("work_dirs", path.stem))
    if cfg.get("default_scope"):
        toolboxes.require(cfg.default_scope)
    return cfg


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Report any failure inside as the config's, since that is what the code inside interprets."""
    try:
        yield
    except MMSwinError:
        raise
    except Exception as error:
        cause = error.args[0] if isinstance(error, KeyError) and error.args else error
        raise ConfigError(
            f"{what}: {type(error).__name__}: {cause}\nMMSWIN_TRACEBACK=1 shows where it arose."
        ) from error


def nested_dicts(value: Any) -> Iterator[dict[str, Any]]:
    """Every dict in a config value, outermost first."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from nested_dicts(item)


def _apply_options(cfg: Config, options: dict[str, Any]) -> None:
    for key in options:
        top = key.split(".")[0]
        if top not in _READ_KEYS:
            hint = did_you_mean(top, _READ_KEYS) if top not in cfg else ""
            raise ArgumentError(
                f"--cfg-options {key} would change nothing: no run reads {top!r}.{hint} Give the "
                "setting's full name, such as optim_wrapper.optimizer.lr or train_cfg.max_epochs."
            )
    if "data_root" in options:
        _move_data_root(cfg, str(options.pop("data_root")))
    for key, value in options.items():
        with blaming(f"Cannot apply --cfg-options {key}"):
            cfg.merge_from_dict({key: value})


def _move_data_root(cfg: Config, new_root: str) -> None:
    """Make ``data_root=DIR`` reach the data sets and evaluators, which hold copies of it."""
    if not cfg.get("data_root"):
        raise ArgumentError(
            "This config has no data_root to replace. Set train_dataloader.dataset.data_root and "
            "the like instead."
        )
    old_root, cfg.data_root = Path(cfg.data_root), os.path.expanduser(new_root)
    parts = [cfg.get(f"{split}_{part}") for split in SPLITS for part in ("dataloader", "evaluator")]
    # Collected first, because two splits may share one dict, which must move only once.
    moves = [
        (settings, key, Path(cfg.data_root, Path(settings[key]).relative_to(old_root)))
        for settings in nested_dicts(parts)
        for key in ("data_root", "ann_file", "seg_prefix")
        if isinstance(settings.get(key), str)
        and Path(settings[key]).is_relative_to(old_root)
        and (key == "data_root" or "data_root" not in settings)
    ]
    for settings, key, path in moves:
        settings[key] = str(path)
