"""A config's model and a test image, in the form that each kind of model takes."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope
from torch import Tensor

from mmswin.config import parts, readers
from mmswin.equivariant import measure
from mmswin.equivariant.groups import Group
from mmswin.equivariant.vit import EquivariantViT
from mmswin.errors import ArgumentError, DataError, as_config_error
from mmswin.runs.config import load_config
from mmswin.runs.trained import build_model, load_trained
from mmswin.settings import nested_dicts

# Odd and unequal sides expose padding and partitions that favour one corner.
_AWKWARD_SIZE = (61, 83)
_LONGEST_SIDE = 512


class Subject:
    """The model with a checkpoint's weights, or else with every parameter random."""

    def __init__(
        self,
        config: str | Config | None,
        checkpoint: str | None,
        dtype: torch.dtype,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.checkpoint, self.dtype = checkpoint, dtype
        if checkpoint:
            trained = load_trained(checkpoint, config, options)
            self.cfg, self.model = trained.cfg, trained.module
        else:
            self.cfg = config if isinstance(config, Config) else load_config(str(config), options)
            with self._scope(), as_config_error(f"Cannot build {self.cfg.filename}"):
                self.model = build_model(self.cfg)
            readers.use_own_reader(self.cfg, knows_scale=False)
            measure.randomise(self.model)
        cfg = self.cfg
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
        steps = parts.test_pipeline(self.cfg)[:1] if parts.reads_files(self.cfg) else []
        try:
            with self._scope():
                read = Compose(steps or [{"type": readers.OURS}])
            pixels = read({"img_path": str(file)})["img"].astype("float32")
        except Exception as error:  # OpenCV and mmcv raise several kinds for a bad file
            raise DataError(f"Cannot read --image {file}: {error}") from error
        source = torch.from_numpy(pixels.reshape(*pixels.shape[:2], -1)).permute(2, 0, 1)[None]
        if source.shape[1] != channels:
            raise DataError(f"--image {file} has {source.shape[1]} channels, not {channels}.")
        if not source.std(dim=(2, 3)).max() > 0:
            raise DataError(f"--image {file} is one flat colour, which no turn changes.")
        return source

    def _scope(self) -> AbstractContextManager[Any]:
        return DefaultScope.overwrite_default_scope(self.cfg.get("default_scope") or "mmengine")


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
