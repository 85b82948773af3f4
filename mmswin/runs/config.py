"""Reading a config."""

import codecs
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmswin.errors import ConfigError
from mmswin.runs import toolboxes
from mmswin.runs.catalog import find_config
from mmswin.runs.overrides import apply_options
from mmswin.runs.settings import blaming


def load_config(
    config: str | Path, options: Mapping[str, Any] | None = None, work_dir: Path | None = None
) -> Config:
    """Read a config by path or shipped name, apply ``options``, and import its toolbox."""
    path = find_config(config)
    if path.suffix not in (".py", ".json", ".yaml", ".yml"):
        raise ConfigError(f"{path} is not a config (.py). CONFIG comes before CHECKPOINT.")
    if path.read_bytes().startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ConfigError(
            f"{path} starts with a byte-order mark, which mmengine cannot read. Save it as plain "
            "UTF-8."
        )
    with blaming(f"Cannot read the config {path}"):
        cfg = Config.fromfile(str(path))
    if "model" not in cfg:
        raise ConfigError(f"{path} defines no model. `mmswin list` shows complete configs.")
    apply_options(cfg, dict(options or {}))
    cfg.work_dir = str(work_dir or cfg.get("work_dir") or Path("work_dirs", path.stem))
    if cfg.get("default_scope"):
        toolboxes.require(cfg.default_scope)
    return cfg
