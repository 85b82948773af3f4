"""From whatever names a trained model to its checkpoint and config."""

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmswin.checkpoint.read import Checkpoint, Source, read_checkpoint, require_checkpoint
from mmswin.config import toolboxes
from mmswin.config.classifiers import classifier_config
from mmswin.config.described import described_config
from mmswin.config.overrides import apply_options
from mmswin.config.text import ReadableConfig
from mmswin.errors import ArgumentError, CheckpointError
from mmswin.runs import catalog, work_folder
from mmswin.runs.config import follow_moved_lists, load_config
from mmswin.wording import shown


def find_model(
    source: Source, config: Source | Config | None, options: Mapping[str, Any]
) -> tuple[Checkpoint, ReadableConfig]:
    """Without a ``config``, no file's code is run: not even a config's beside the checkpoint."""
    if not isinstance(source, str | os.PathLike):
        raise ArgumentError(f"A model is named by a path, a name or a URL; got {shown(source)}.")
    if config is None and catalog.is_config(source):
        source, config = catalog.published_weights(source), source
    if isinstance(config, Config):
        toolboxes.require_upright_boxes(config.to_dict(), config.filename or "The config")
        cfg = ReadableConfig.of(copy.deepcopy(config))
        apply_options(cfg, dict(options))
    elif config is not None:
        cfg = load_config(os.fspath(config), options)
    checkpoint = read_checkpoint(weights_in(source))
    if config is not None:
        return checkpoint, cfg
    own = described_config(checkpoint.meta, checkpoint.name) or classifier_config(checkpoint)
    if own is None:
        raise CheckpointError(
            f"{checkpoint.name} does not describe its model, and is no Swin classifier. Name the "
            "config that it was trained with: --config FILE, or a name from `mmswin list`."
        )
    follow_moved_lists(own)
    apply_options(own, dict(options))
    own.work_dir = str(Path("work_dirs", _short_name(source)))
    return checkpoint, own


def weights_in(source: Source) -> Source:
    """A work folder stands for its best checkpoint."""
    path = Path(source).expanduser()
    if path.is_dir():
        found = work_folder.best_checkpoint(path)
        if found is None and not any(path.glob("*.json")) and not any(path.glob("*.pth")):
            raise ArgumentError(
                f"{shown(source)} holds no checkpoint. Name a work folder, such as one in "
                "work_dirs, or a checkpoint."
            )
        return found or source
    require_checkpoint(os.fspath(source))
    if not path.exists() and len(path.parts) == 1 and not path.suffix:
        catalog.find_config(os.fspath(source))  # which names the nearest
    return source


def _short_name(source: Source) -> str:
    """A checkpoint in a work folder goes by the folder's name."""
    path = Path(source).expanduser()
    if path.is_file():
        in_work_folder = path.with_name(work_folder.POINTER).exists()
        return path.resolve().parent.name if in_work_folder else path.stem
    return path.resolve().name
