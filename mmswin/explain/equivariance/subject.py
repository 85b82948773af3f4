"""A config's model and a test image, in the form that each kind of model takes."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope
from mmengine.runner import load_checkpoint
from torch import Tensor

from mmswin.checkpoint.read import require_checkpoint
from mmswin.checkpoint.strict import StrictLoad
from mmswin.equivariant import measure
from mmswin.equivariant.groups import Group
from mmswin.equivariant.vit import EquivariantViT
from mmswin.errors import ArgumentError, DataError, as_config_error
from mmswin.runs import preflight
from mmswin.settings import nested_dicts

# Odd and unequal sides expose padding and partitions that favour one corner.
_AWKWARD_SIZE = (61, 83)
_LONGEST_SIDE = 512


class Subject:
    """The model with a checkpoint's weights, or else with every parameter random."""

    def __init__(self, cfg: Config, checkpoint: str | None, dtype: torch.dtype) -> None:
        if checkpoint:
            require_checkpoint(checkpoint)
        self.cfg, self.checkpoint, self.dtype = cfg, checkpoint, dtype
        self._enter_scope()
        with as_config_error(f"Cannot build {cfg.filename}"):
            self.model: Any = revert_sync_batchnorm(MODELS.build(cfg.model))
        preflight.require_widths(cfg, self.model)
        if checkpoint:
            watch = StrictLoad(self.model)
            load_checkpoint(self.model, checkpoint, map_location="cpu")
            watch.require_whole(checkpoint)
        else:
            measure.randomise(self.model)
        self.model.to(dtype).eval()
        self.backbone: Any = getattr(self.model, "backbone", self.model)
        self.group: Group = getattr(self.backbone, "group", Group(1))
        self.is_vit = isinstance(self.backbone, EquivariantViT)
        self.is_classifier = self.is_vit or cfg.get("default_scope") == "mmpretrain"
        self.is_segmentor = cfg.get("default_scope") == "mmseg" and self.model is not self.backbone

    def test_image(self, file: Path | None, size: tuple[int, int] | None) -> Tensor:
        """``[1, C, H, W]`` pixels: the file's, or noise that is smooth enough to interpolate."""
        if self.is_classifier:
            side = self.backbone.design.img_size if self.is_vit else 224
            size = size or (side, side)
        channels = getattr(self.backbone.design if self.is_vit else self.backbone, "in_channels", 3)
        if file is None:
            size = size or _AWKWARD_SIZE
            cells = [-(-side // 8) + 1 for side in size]
            noise = torch.randn(1, channels, *cells, generator=torch.Generator().manual_seed(0))
            source = 120 + 50 * noise
        else:
            source = self._read(file, channels)
            shrink = min(_LONGEST_SIDE / max(source.shape[2:]), 1)
            height, width = (max(round(side * shrink), 1) for side in source.shape[2:])
            size = size or (height, width)
        return F.interpolate(source, size, mode="bicubic", antialias=True).to(self.dtype)

    def segment(self, pixels: Tensor) -> Tensor:
        """Logits by mmseg's own steps, so that the preprocessor's padding and any sliding count."""
        from mmseg.structures import SegDataSample

        size = tuple(pixels.shape[2:])
        sample = SegDataSample(metainfo={"ori_shape": size, "img_shape": size})
        data = self.model.data_preprocessor({"inputs": list(pixels), "data_samples": [sample]})
        (result,) = self.model.predict(data["inputs"].to(self.dtype), data["data_samples"])
        return result.seg_logits.data[None]

    def _read(self, file: Path, channels: int) -> Tensor:
        self._enter_scope()
        datasets = nested_dicts(self.cfg.get("test_dataloader"))
        steps: list[Any] = next((each["pipeline"] for each in datasets if "pipeline" in each), [])
        readers = [step for step in steps[:1] if "Load" in str(step["type"])]
        try:
            read = Compose(readers or [{"type": "mmswin.LoadImage"}])
            pixels = read({"img_path": str(file)})["img"].astype("float32")
        except Exception as error:  # OpenCV and mmcv raise several kinds for a bad file
            raise DataError(f"Cannot read --image {file}: {error}") from error
        source = torch.from_numpy(pixels.reshape(*pixels.shape[:2], -1)).permute(2, 0, 1)[None]
        if source.shape[1] != channels:
            raise DataError(f"--image {file} has {source.shape[1]} channels, not {channels}.")
        if not source.std(dim=(2, 3)).max() > 0:
            raise DataError(f"--image {file} is one flat colour, which no turn changes.")
        return source

    def _enter_scope(self) -> None:
        init_default_scope(self.cfg.get("default_scope") or "mmengine")


def without_symmetry(cfg: Config) -> Config:
    """The config of the ordinary model with the same layers and widths."""
    ordinary = deepcopy(cfg)
    for part in nested_dicts(ordinary.model):
        if "mmswin.Equivariant" in str(part.get("type")) and "backbone" not in part:
            part["group"] = "C1"
        if part.get("lift") and part.get("output") != "invariant":
            raise ArgumentError("A lifted model has no ordinary twin to draw. Name a --baseline.")
    return ordinary


def standardised(pixels: Tensor) -> Tensor:
    deviation, mean = torch.std_mean(pixels, correction=0)
    return (pixels - mean) / deviation.clamp(min=1e-12)
