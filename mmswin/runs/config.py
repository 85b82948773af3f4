"""Reading a config."""

import codecs
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmswin.config import toolboxes
from mmswin.config.overrides import apply_options
from mmswin.config.parts import RECORD
from mmswin.config.text import ReadableConfig, leading_comment, saved_path
from mmswin.data.files import LISTS_FOLDER
from mmswin.errors import ConfigError, as_config_error
from mmswin.files import make_folder, replacing
from mmswin.runs.catalog import SUFFIXES, find_config
from mmswin.runs.old_configs import require_current_format
from mmswin.settings import nested_dicts
from mmswin.wording import warn


def load_config(
    config: str | Path,
    options: Mapping[str, Any] | None = None,
    work_dir: Path | None = None,
    data: Path | None = None,
) -> ReadableConfig:
    """Read a config by path or shipped name, apply ``options``, and import its toolbox.

    ``data`` is the folder that it will be adapted to, which gets a work folder of its own.
    """
    path = find_config(config)
    if path.suffix not in SUFFIXES:
        raise ConfigError(f"{path} is not a config (.py). CONFIG comes before CHECKPOINT.")
    if path.read_bytes().startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ConfigError(
            f"{path} starts with a byte-order mark, which mmengine cannot read. Save it as plain "
            "UTF-8."
        )
    with as_config_error(f"Cannot read the config {path}"):
        cfg = ReadableConfig.of(Config.fromfile(str(path)))
    if "model" not in cfg:
        raise ConfigError(f"{path} defines no model. `mmswin list` shows complete configs.")
    toolboxes.require_upright_boxes(cfg.to_dict(), path)
    require_current_format(cfg)
    if RECORD in cfg:
        follow_moved_lists(cfg)
        cfg.set_comment(leading_comment(path.read_text(encoding="utf-8")))
    apply_options(cfg, dict(options or {}))
    usual = cfg.get("work_dir") or Path("work_dirs", path.stem)
    if data is not None:
        usual = Path("work_dirs", f"{path.stem}_{data.expanduser().resolve().name}")
    cfg.work_dir = str(work_dir or usual)
    if cfg.get("default_scope"):
        toolboxes.require(cfg.default_scope)
    return cfg


def save_config(cfg: Config) -> None:
    """A different file in its place is kept: it may be hand-written, or an earlier run's."""
    make_folder(cfg.work_dir, "--work-dir")
    file, text = saved_path(cfg), cfg.pretty_text
    if file.is_file():
        if file.read_text("utf-8", "replace") == text:
            return
        names = (file.with_name(f"{file.stem}-earlier{n}.py") for n in itertools.count(1))
        kept = file.rename(next(name for name in names if not name.exists()))
        warn(f"{file} is replaced by this run's config. The earlier one is now {kept.name}.")
    with replacing(file) as partial:
        partial.write_text(text, "utf-8")


def follow_moved_lists(cfg: Config) -> None:
    """A work folder may have been moved or copied, with the config and its lists in it."""
    for settings in nested_dicts(
        [cfg[key] for key in cfg if key.endswith(("loader", "evaluator"))]
    ):
        listed = Path(settings.get("ann_file") or "")
        beside = Path(cfg.filename).absolute().parent / LISTS_FOLDER / listed.name
        if listed.parent.name == LISTS_FOLDER and beside.is_file():
            settings["ann_file"] = str(beside)
