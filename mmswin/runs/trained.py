"""A trained model, built and loaded, with all that its checkpoint says of it."""

import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope
from mmengine.runner import checkpoint as mmengine_checkpoint

from mmswin.checkpoint import origins
from mmswin.checkpoint.read import Checkpoint, Source
from mmswin.checkpoint.strict import StrictLoad
from mmswin.config import overrides, parts, readers
from mmswin.config.adaptation import heads, mismatch
from mmswin.config.adaptation.trained_on import TrainingRun
from mmswin.config.text import ReadableConfig
from mmswin.data.training_images import TrainingImages
from mmswin.errors import ConfigError, as_config_error
from mmswin.runs import preflight
from mmswin.runs.hooks.acceleration import accelerate_as_configured
from mmswin.runs.sources import find_model
from mmswin.settings import Settings, read_settings

DETECTION, SEGMENTATION, CLASSIFICATION = "detection", "segmentation", "classification"
# Where 0.1.0, which recorded no training images, gives their size: in its config's comment.
_TYPICAL_SIZE = re.compile(r"^# Size: +a typical (\d+)x(\d+) ", re.MULTILINE)


@dataclass(frozen=True)
class TrainedModel:
    module: Any  # the toolbox's model, in evaluation mode
    cfg: ReadableConfig
    options: Mapping[str, Any]  # that changed the config
    checkpoint: Checkpoint  # without its content
    metainfo: Settings  # the classes and colours of the training data, else of the config's
    run: TrainingRun
    # Where the checkpoint does not say how its images were read: what the config's data needs.
    config_reader: Settings | None

    @property
    def task(self) -> str:
        if (scope := self.cfg.get("default_scope")) not in parts.TASKS:
            raise ConfigError(
                f"{self.cfg.filename} has none of {', '.join(parts.TASKS)} as default_scope."
            )
        return parts.TASKS[scope].value

    @cached_property
    def classes(self) -> tuple[str, ...]:
        return tuple(map(str, self.metainfo.get("classes") or ()))

    @property
    def step(self) -> int | None:
        """How many steps it was trained for."""
        return self.checkpoint.meta.get("iter")

    def require_classes(self) -> None:
        if not self.classes:
            raise ConfigError(
                "Neither the checkpoint nor the config names the classes. Set "
                "test_dataloader.dataset.metainfo.classes=[A,B,...] with --cfg-options."
            )


def load_trained(
    source: Source, config: Source | Config | None = None, options: Mapping[str, Any] | None = None
) -> TrainedModel:
    """On the CPU. A checkpoint that does not fill the whole model is refused."""
    options = overrides.as_options(options)
    checkpoint, cfg = find_model(source, config, options)
    meta = checkpoint.meta
    run = TrainingRun(
        read_settings(meta.get("cfg")),
        TrainingImages.from_meta(meta) or _images_in_comment(meta.get("cfg")),
        checkpoint.files[0].parent if checkpoint.files else None,
    )
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope") or "mmengine"):
        with as_config_error(f"Cannot build {cfg.filename}"):
            metainfo = stored_metainfo(meta, parts.dataset_metainfo(cfg))
            if config is not None:
                _fit_config(cfg, checkpoint, dict(run.settings), options)
            knows_scale = bool(run.images.count) or parts.RECORD in run.settings
            config_reader = None if knows_scale else next(iter(parts.test_pipeline(cfg)), None)
            if not run.images.keeps_config_reader:
                readers.use_own_reader(cfg, knows_scale)
            module = build_model(cfg)
        origins.remember(checkpoint)
        strict = StrictLoad(module)
        mmengine_checkpoint._load_checkpoint_to_model(module, checkpoint.content)
        strict.require_whole(checkpoint.name)
    module.eval()
    checkpoint = replace(checkpoint, content={})
    return TrainedModel(module, cfg, options, checkpoint, metainfo, run, config_reader)


def build_model(cfg: Config) -> Any:
    """In the current scope, for one device."""
    # mmpretrain's configs keep the normalisation beside the model, for the runner to add.
    beside = {key: cfg[key] for key in ["data_preprocessor"] if cfg.get(key)}
    module = revert_sync_batchnorm(MODELS.build(copy.deepcopy({**beside, **cfg.model})))
    preflight.require_widths(cfg, module)
    accelerate_as_configured(module, cfg)
    return module


def _images_in_comment(text: object) -> TrainingImages:
    found = _TYPICAL_SIZE.search(text) if isinstance(text, str) else None
    return TrainingImages((int(found[2]), int(found[1])) if found else None)


def stored_metainfo(meta: Mapping[str, Any], configured: Settings) -> Settings:
    """The checkpoint knows best what its classes are. Released ones may leave it to the config."""
    stored = meta.get("dataset_meta") or {"classes": meta.get("CLASSES")}
    if stored.get("classes") is None or not len(stored["classes"]):
        classes = configured.get("classes")
        names = (
            Path(classes).read_text("utf-8").splitlines() if isinstance(classes, str) else classes
        )
        return {"classes": names, "palette": configured.get("palette")}
    return {
        **stored,
        "classes": list(stored["classes"]),
        "palette": stored.get("palette") or configured.get("palette"),
    }


def _fit_config(cfg: Config, checkpoint: Checkpoint, trained: Settings, options: Settings) -> None:
    """The config may be the recipe that the run was adapted from, or one for other classes."""
    is_adapted = parts.RECORD in trained and trained["default_scope"] == cfg.get("default_scope")
    count = heads.class_count(trained) or _other_class_count(checkpoint, heads.class_count(cfg))
    model_options = {key: value for key, value in options.items() if key.startswith("model")}
    with overrides.around_adapting(cfg, model_options):
        if count and is_adapted and parts.RECORD not in cfg and parts.test_dataset(cfg):
            mismatch.repeat_adaptation(cfg, trained, count)
        elif count and count != heads.class_count(cfg) and parts.RECORD not in cfg:
            heads.set_class_count(cfg, count)
    mismatch.require_trained_backbone(cfg, checkpoint.name, trained, options)
    if is_adapted:
        is_meant = any("pipeline" in key or "data_preprocessor" in key for key in options)
        mismatch.require_trained_inputs(cfg, checkpoint.name, trained, is_meant)


def _other_class_count(checkpoint: Checkpoint, configured: int | None) -> int | None:
    """That of a checkpoint without a config, if none of its heads has the configured count."""
    tensors = checkpoint.model_tensors().items()
    rows = {len(tensor) for name, tensor in tensors if "head" in name and tensor.ndim > 1}
    is_other = configured and rows.isdisjoint((configured, configured + 1))  # with a background
    return len(stored_metainfo(checkpoint.meta, {})["classes"] or ()) if is_other else None
