"""Measuring the equivariance of a config's model."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope
from mmengine.runner import load_checkpoint
from PIL import Image
from torch import Tensor, nn

from mmswin.equivariant import measure
from mmswin.equivariant.groups import Element, Group
from mmswin.equivariant.vit import EquivariantViT
from mmswin.errors import ArgumentError, ConfigError, DataError, require_choice
from mmswin.runs import preflight
from mmswin.runs.settings import blaming
from mmswin.runs.whole_load import LoadWatch

TOLERANCES = {"float64": 1e-10, "float32": 1e-4}


class Report(NamedTuple):
    group: Group
    dtype: str
    size: tuple[int, int]
    tables: list[measure.Errors]

    def worst(self) -> tuple[float, Element, str]:
        """The largest error that interpolation does not explain, its element and its output."""
        exact = [
            (error, element, output)
            for table in self.tables
            for element, errors in table.values.items()
            for output, error in errors.items()
            if table.is_exact(element)
        ]
        return max(exact, key=lambda entry: np.nan_to_num(entry[0], nan=np.inf))

    def holds(self) -> bool:
        return self.worst()[0] < TOLERANCES[self.dtype]


def check(
    cfg: Config,
    checkpoint: str | None = None,
    *,
    group: str | None = None,
    image: Path | None = None,
    size: tuple[int, int] | None = None,
    dtype: str = "float64",
) -> Report:
    """Test ``group``, by default the model's own, with a checkpoint's weights or random ones."""
    require_choice("--dtype", dtype, TOLERANCES)
    model = _build(cfg, checkpoint).to(getattr(torch, dtype))
    backbone: Any = getattr(model, "backbone", model)
    own = getattr(backbone, "group", Group(1))
    tested = Group.named(group, "--group") if group else own if len(own) > 1 else Group.named("D4")
    if len(tested) == 1:
        raise ArgumentError("--group C1 has nothing to test. Name a larger group, such as D4.")
    if cfg.get("default_scope") != "mmpretrain":
        raise ConfigError(f"{cfg.filename} is not an mmpretrain classifier's config.")

    is_vit = isinstance(backbone, EquivariantViT)
    side = backbone.design.img_size if is_vit else 224
    size = size or (side, side)
    channels = backbone.design.in_channels if is_vit else getattr(backbone, "in_channels", 3)
    images = _test_image(image, channels, size).to(getattr(torch, dtype))
    with blaming(f"The model of {cfg.filename} cannot run"):
        if is_vit and tested <= own:
            tables = measure.vit_errors(model, backbone, images, tested)
        else:
            tables = measure.classifier_errors(model, images, tested)
    if not any(table.is_exact(element) for table in tables for element in table.values):
        raise ArgumentError(
            f"Every element of {tested} interpolates the image, so nothing exact can be said of a "
            "model that was not built for it. Choose a --group with a flip or a half turn."
        )
    return Report(tested, dtype, size, tables)


def _build(cfg: Config, checkpoint: str | None) -> nn.Module:
    if checkpoint:
        preflight.require_checkpoint(checkpoint)
    init_default_scope(cfg.get("default_scope"))
    with blaming(f"Cannot build {cfg.filename}"):
        model = revert_sync_batchnorm(MODELS.build(cfg.model))
    preflight.require_widths(cfg, model)
    if checkpoint:
        watch = LoadWatch(model)
        load_checkpoint(model, checkpoint, map_location="cpu")
        watch.require_whole(checkpoint)
    else:
        measure.randomise(model)
    return model.eval()


def _test_image(file: Path | None, channels: int, size: tuple[int, int]) -> Tensor:
    """One image with mean 0 and deviation 1: the file, or noise smooth enough to interpolate."""
    if file is None:
        cells = [-(-side // 8) + 1 for side in size]
        source = torch.randn(1, channels, *cells, generator=torch.Generator().manual_seed(0))
    else:
        try:
            with Image.open(file) as opened:
                pixels = np.array(opened.convert("RGB"))
        except (OSError, Image.DecompressionBombError) as error:
            raise DataError(f"Cannot read --image {file}: {error}") from error
        source = torch.from_numpy(pixels).permute(2, 0, 1)[None, torch.arange(channels) % 3]
    resized = F.interpolate(source.double(), size, mode="bicubic", antialias=True)
    if resized.std() < 1e-6:
        raise DataError(f"--image {file} is one flat colour, which no turn changes. Use another.")
    return (resized - resized.mean()) / resized.std()
