"""A trained detector or segmentor, ready for image files."""

from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DATASETS, MODELS, init_default_scope
from mmengine.runner import load_checkpoint

from mmswin.errors import ArgumentError, ConfigError, DataError
from mmswin.runs import preflight
from mmswin.runs.settings import blaming, nested_dicts
from mmswin.runs.whole_load import LoadWatch


class Predictor:
    """Runs a config's test pipeline and model on one image at a time."""

    def __init__(self, cfg: Config, checkpoint: str, device: str | None = None) -> None:
        self.cfg = cfg
        self.scope: str = cfg.get("default_scope")
        if self.scope not in ("mmdet", "mmseg"):
            raise ConfigError(f"{cfg.filename} is neither an mmdet nor an mmseg config.")
        preflight.require_checkpoint(checkpoint)
        target = _usable_device(device or get_device())
        init_default_scope(self.scope)
        with blaming(f"Cannot build {cfg.filename}"):
            self.model = revert_sync_batchnorm(MODELS.build(cfg.model))
            dataset = next(d for d in nested_dicts(cfg.test_dataloader.dataset) if "pipeline" in d)
            read, *steps = [s for s in dataset["pipeline"] if "Annotations" not in str(s["type"])]
            self._read, self._prepare = Compose([read]), Compose(steps)
            described = DATASETS.build({**dataset, "lazy_init": True}).metainfo
        preflight.require_widths(cfg, self.model)

        watch = LoadWatch(self.model)
        meta = load_checkpoint(self.model, checkpoint, map_location="cpu").get("meta") or {}
        watch.require_whole(checkpoint)
        self.model.to(target).eval()
        self.dataset_meta = _class_names_and_colours(meta, described)

    def __call__(self, image: Path) -> tuple[Any, Any]:
        """The image as an RGB array, and the model's data sample for it."""
        init_default_scope(self.scope)
        try:
            loaded = self._read({"img_path": str(image), "img_id": 0})
        except Exception as error:  # OpenCV and mmcv raise several kinds for a bad file
            reason = error.strerror if isinstance(error, OSError) else "it is damaged or no image"
            raise DataError(f"Cannot read {image}: {reason}.") from error
        pixels = loaded["img"][..., ::-1].copy()
        try:
            prepared = self._prepare(loaded)
        except Exception as error:  # such as a strip that resizing shrinks to no rows
            raise DataError(
                f"The config's test pipeline cannot take {image}, of {pixels.shape[1]}x"
                f"{pixels.shape[0]} pixels: {str(error).strip().splitlines()[0]}"
            ) from error
        with torch.no_grad(), blaming(f"The model of {self.cfg.filename} cannot run"):
            (sample,) = self.model.test_step(pseudo_collate([prepared]))
        return pixels, sample.cpu()


def _usable_device(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().splitlines()[0]
        raise ArgumentError(f"--device {name} cannot be used: {cause} Try --device cpu.") from error


def _class_names_and_colours(meta: dict[str, Any], described: dict[str, Any]) -> dict[str, Any]:
    """The checkpoint knows best what its classes are; the config's data set is the fallback."""
    stored = meta.get("dataset_meta") or {"classes": meta.get("CLASSES")}
    classes = list(stored.get("classes") or described.get("classes") or ())
    for palette in (stored.get("palette"), described.get("palette")):
        if palette is not None and len(palette) >= len(classes) and not isinstance(palette, str):
            return {"classes": classes, "palette": [tuple(map(int, rgb)) for rgb in palette]}
    colours = torch.randint(256, (len(classes), 3), generator=torch.Generator().manual_seed(0))
    return {"classes": classes, "palette": [tuple(rgb) for rgb in colours.tolist()]}
