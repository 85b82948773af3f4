"""A trained detector, segmentor or classifier, ready for pixels."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DATASETS, MODELS, init_default_scope
from mmengine.runner import load_checkpoint

from mmswin.checkpoint.read import require_checkpoint
from mmswin.checkpoint.strict import StrictLoad
from mmswin.config.adaptation.mismatch import require_trained_inputs, warn_of_other_backbone
from mmswin.errors import ArgumentError, ConfigError, DataError, as_config_error
from mmswin.inference.pipeline import Pipeline
from mmswin.runs import preflight
from mmswin.settings import nested_dicts

_RESULTS = {"mmdet": "pred_instances", "mmseg": "pred_sem_seg", "mmpretrain": "pred_score"}
# The toolboxes enlarge every mask and every class's logits to the image's size. Beyond these
# counts they are told of a smaller image.
_MASK_PIXELS = 2**22
_LOGITS = 2**26


class Predictor:
    """Runs a config's test pipeline and model on one image or tile at a time."""

    def __init__(self, cfg: Config, checkpoint: str, device: str | None = None) -> None:
        self.cfg = cfg
        self.scope: str = cfg.get("default_scope")
        if self.scope not in _RESULTS:
            raise ConfigError(f"{cfg.filename} has none of {', '.join(_RESULTS)} as default_scope.")
        require_checkpoint(checkpoint)
        target = _usable_device(device or get_device())
        init_default_scope(self.scope)
        with as_config_error(f"Cannot build {cfg.filename}"):
            # mmpretrain's configs keep the normalisation beside the model, for the runner to add.
            beside = {key: cfg[key] for key in ["data_preprocessor"] if cfg.get(key)}
            self.model = revert_sync_batchnorm(MODELS.build({**beside, **cfg.model}))
            datasets = nested_dicts(cfg.test_dataloader.dataset)
            self.dataset = next(dataset for dataset in datasets if "pipeline" in dataset)
            self.pipeline = Pipeline(self.dataset["pipeline"], self.scope)
        preflight.require_widths(cfg, self.model)

        watch = StrictLoad(self.model)
        meta = load_checkpoint(self.model, checkpoint, map_location="cpu").get("meta") or {}
        require_trained_inputs(cfg, checkpoint, meta)
        watch.require_whole(checkpoint)
        warn_of_other_backbone(cfg, checkpoint, meta)
        self.model.to(target).eval()
        self.classes, self.palette = _class_names_and_colours(meta, _metainfo(self.dataset))

    def require_name(self, label: int) -> None:
        if not self.classes:
            raise ConfigError(
                "Neither the checkpoint nor the config names the classes. Add --cfg-options "
                "test_dataloader.dataset.metainfo.classes=[A,B,...]."
            )
        if label >= len(self.classes):
            raise ConfigError(
                f"The model predicts class {label}, but its data set names only "
                f"{len(self.classes)} classes. Make the heads' num_classes and the data set's "
                "metainfo.classes agree."
            )

    def batch(self, pixels: np.ndarray, image: Path, scale: float | None) -> dict[str, Any]:
        """What the model's data preprocessor takes."""
        prepared = self.pipeline.prepare(pixels, image, scale)
        inputs = prepared["inputs"]
        wanted = getattr(getattr(self.model, "backbone", None), "in_channels", None)
        if isinstance(wanted, int) and wanted != len(inputs):
            raise DataError(f"{image} has {len(inputs)} channels, but the model takes {wanted}.")
        if inputs.is_floating_point() and not inputs.isfinite().all():
            raise DataError(f"{image} has NaN or infinite pixels. Replace them with a number.")
        return pseudo_collate([prepared])

    def __call__(self, pixels: np.ndarray, image: Path, scale: float | None = None) -> Any:
        """The model's data sample. Its results span its ``ori_shape``, which may be reduced."""
        batch = self.batch(pixels, image, scale)
        if self.scope != "mmpretrain":
            affordable = _MASK_PIXELS if self.scope == "mmdet" else _LOGITS // len(self.classes)
            if self.scope == "mmseg" and scale is not None:
                affordable = 0  # mmseg's argmax over an enlarged tile takes longer than the model
            _reduce(batch["data_samples"][0], max(affordable, batch["inputs"][0][0].numel()))
        try:
            with (
                torch.no_grad(),
                as_config_error(f"The model of {self.cfg.filename} fails on {image}"),
            ):
                (sample,) = self.model.test_step(batch)
        except ConfigError as error:  # it may still take the other images
            raise DataError(str(error).splitlines()[0]) from error
        if _RESULTS[self.scope] not in sample:
            raise ConfigError(
                f"The model of {self.cfg.filename} gives no {_RESULTS[self.scope]}. predict takes "
                "models that find objects, label pixels or score classes."
            )
        return sample.cpu()


def _reduce(sample: Any, pixels: int) -> None:
    """Make a sample ask for results of at most about this many pixels."""
    size = np.array(sample.ori_shape[:2])
    if size.prod() > pixels:
        reduced = np.ceil(size * math.sqrt(pixels / size.prod())).astype(int)
        factors = np.array(sample.get("scale_factor", 1)) * (size / reduced)[::-1]
        sample.set_metainfo(
            {"ori_shape": tuple(reduced.tolist()), "scale_factor": tuple(factors.tolist())}
        )


def _usable_device(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().splitlines()[0]
        raise ArgumentError(f"--device {name} cannot be used: {cause} Try --device cpu.") from error


def _metainfo(dataset: dict[str, Any]) -> dict[str, Any]:
    """A model is often used away from its data, without which some data sets cannot be built."""
    try:
        return DATASETS.build({**dataset, "lazy_init": True}).metainfo
    except Exception:
        return {"classes": dataset.get("classes"), **(dataset.get("metainfo") or {})}


def _class_names_and_colours(
    meta: dict[str, Any], described: dict[str, Any]
) -> tuple[list[str], np.ndarray]:
    """The checkpoint knows best what its classes are; the config's data set is the fallback."""
    stored = meta.get("dataset_meta") or {"classes": meta.get("CLASSES")}
    classes = [str(name) for name in stored.get("classes") or described.get("classes") or ()]
    for palette in (stored.get("palette"), described.get("palette")):
        if palette is not None and len(palette) >= len(classes) and not isinstance(palette, str):
            return classes, np.array(palette, np.uint8)
    colours = torch.randint(256, (len(classes), 3), generator=torch.Generator().manual_seed(0))
    return classes, colours.numpy().astype(np.uint8)
