"""Running a trained detector, segmentor or classifier on pixels."""

import copy
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import cycle
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from mmengine.dataset import pseudo_collate
from mmengine.registry import MODELS, DefaultScope

from mmswin.config import parts
from mmswin.config.adaptation import heads, turns, views
from mmswin.equivariant.turns import TURNS, turn_pixels, turn_size
from mmswin.errors import ArgumentError, ConfigError, DataError, as_config_error
from mmswin.inference.grid import Size, Window
from mmswin.inference.objects import detections_in
from mmswin.inference.options import PredictOptions
from mmswin.inference.pipeline import Pipeline
from mmswin.inference.regions import labels_in
from mmswin.inference.sources import Origin
from mmswin.ops import tf32
from mmswin.runs.optim.precision import HalfLayers, usable_dtype
from mmswin.runs.trained import CLASSIFICATION, DETECTION, SEGMENTATION, TrainedModel
from mmswin.settings import kind, nested_dicts
from mmswin.wording import first_line

T = TypeVar("T")

_OUTPUTS = {DETECTION: "pred_instances", SEGMENTATION: "pred_sem_seg", CLASSIFICATION: "pred_score"}
# The toolboxes enlarge every mask and every class's logits to the image's size. Beyond these
# counts of values they are told of a smaller image, and the enlarging is done here.
_MASK_VALUES, _LOGITS = 2**31, 2**26
_LOGITS_OF_ALL_VIEWS = 2**31
_BATCH_IMAGES, _BATCH_PIXELS = 8, 2**22


class Prepared(NamedTuple):
    """An image or a tile, ready for the model."""

    views: list[dict[str, Any]]  # the input and data sample of each
    tile: Window
    origin: Origin
    score_thr: float  # for detections


class Predictor:
    """A model with its test pipeline, on the device where its module is."""

    def __init__(self, trained: TrainedModel, options: PredictOptions) -> None:
        self.trained, self.task, self.module = trained, trained.task, trained.module
        self._device = next(self.module.parameters()).device
        cfg, self._tta = trained.cfg, options.tta
        self._is_turned = self._tta in turns.TTA_MODES
        self._turns = TURNS if self._is_turned else TURNS[:1]
        trained.require_classes()
        if not parts.reads_files(cfg):
            first = next(map(kind, parts.test_pipeline(cfg)), "nothing")
            raise ConfigError(
                f"The test pipeline begins with {first}, and reads no file. Put "
                "LoadImageFromFile, which gives blue first, before it."
            )
        reading = options.reader_arguments()
        with (
            DefaultScope.overwrite_default_scope(cfg.default_scope),
            as_config_error(f"Cannot build {cfg.filename}"),
        ):
            self.pipeline = self._views = Pipeline(parts.test_pipeline(cfg), reading)
            self._model = self.module
            if self._is_turned:
                self._model = MODELS.build(
                    {**turns.averager(cfg, self._tta), "module": self.module}
                )
            elif self._tta:
                views.complete(cfg := copy.deepcopy(cfg))
                self._views = Pipeline(cfg.tta_pipeline)
                self._model = MODELS.build({**cfg.tta_model, "module": self.module})
        self._channels = getattr(getattr(self.module, "backbone", None), "in_channels", None)
        if "bands" in reading and self._channels not in (None, len(reading["bands"])):
            raise ArgumentError(f"--bands must name {self._channels}, as many as the model takes.")
        dtype = "auto" if options.amp is True else options.amp
        self._dtype = usable_dtype(dtype, self._device.type) if dtype else None
        self.draws_masks = self.task == DETECTION and heads.draws_masks(cfg)

    def prepare(
        self,
        pixels: np.ndarray,
        tile: Window,
        origin: Origin,
        scale: float | None = None,
        score_thr: float = -math.inf,
    ) -> Prepared:
        """A ``scale`` replaces the pipeline's own resizing."""
        prepared = [
            self._views.prepare(turned, origin, self._scale_of(view, scale, tile.size), view)
            for turned in (pixels, *(turn_pixels(turn, pixels) for turn in self._turns[1:]))
            for view in range(self._views.view_count)
        ]
        inputs = prepared[0]["inputs"]
        if isinstance(self._channels, int) and self._channels != len(inputs):
            raise DataError(
                f"Cannot use {origin}: it has {len(inputs)} channels, and the model takes "
                f"{self._channels}."
            )
        if inputs.is_floating_point() and not inputs.isfinite().all():
            raise DataError(f"Cannot use {origin}: replace its NaN or infinite pixels by a number.")
        if size := self._reduced_size(tile.size, prepared, origin, scale is not None):
            for view, turn in zip(prepared, cycle(self._turns)):
                _ask_for_size(view["data_samples"], turn_size(turn, size))
        return Prepared(prepared, tile, origin, score_thr)

    def run(self, batch: Sequence[Prepared]) -> list[Any]:
        """For each: its detections, its map of labels, or each class's score. All on the host."""
        data = pseudo_collate([_by_key(one.views) if self._tta else one.views[0] for one in batch])
        precision = HalfLayers(self.module, self._dtype) if self._dtype else nullcontext()
        try:
            with torch.no_grad(), precision, tf32.like_convolutions(self._device):
                samples = self._model.test_step(data)
        except ConfigError:
            raise
        except Exception as error:  # it may still take the other images
            raise DataError(f"The model fails on {batch[0].origin}: {first_line(error)}") from error
        return [self._output(sample, one) for sample, one in zip(samples, batch, strict=True)]

    def batches(
        self, items: Iterable[T], prepared_in: Callable[[T], Prepared | None]
    ) -> Iterator[list[T]]:
        """Only neighbours of equal size share a batch: padding would change their results."""
        batch: list[T] = []
        shape = None
        for item in items:
            prepared = prepared_in(item)
            before, shape = shape, prepared and self._shape(prepared)
            if batch and shape != before:
                yield batch
                batch = []
            batch.append(item)
            if prepared is None or len(batch) >= self._batch_size(prepared):
                yield batch
                batch = []
        if batch:
            yield batch

    def _shape(self, prepared: Prepared) -> Hashable:
        size = None if self.task == CLASSIFICATION else prepared.tile.size
        return size, tuple(view["inputs"].shape for view in prepared.views)

    def _batch_size(self, prepared: Prepared) -> int:
        """A batch gains nothing on a CPU."""
        if self._device.type == "cpu":
            return 1
        inputs = sum(view["inputs"][0].numel() for view in prepared.views)
        outputs = 0 if self.task == CLASSIFICATION else math.prod(prepared.tile.size)
        return min(_BATCH_IMAGES, _BATCH_PIXELS // max(inputs, outputs))

    def _scale_of(self, view: int, scale: float | None, size: Size) -> float | None:
        """A tile's views differ in scale as a whole image's would."""
        if scale is None or self._views is self.pipeline:
            return scale
        return scale * self._views.scale_for(size, view) / (self.pipeline.scale_for(size) or 1)

    def _reduced_size(
        self, size: Size, views: list[dict[str, Any]], origin: Origin, is_tile: bool
    ) -> Size | None:
        """The size at which to ask for results that would not fit in memory at their own."""
        pixels, seen = math.prod(size), tuple(views[0]["inputs"].shape[1:])
        if self._is_turned:  # a size that turns with the image, as a padded one need not
            seen = _with_area(size, max(view["inputs"][0].numel() for view in views))
        if self.draws_masks:
            limits = [each.get("max_per_img") for each in nested_dicts(self.module.test_cfg)]
            affordable = max(_MASK_VALUES // ([100, *filter(None, limits)][-1]), math.prod(seen))
            if pixels > affordable:
                return _with_area(size, affordable)
        elif self.task == SEGMENTATION:
            logits = pixels * self.module.out_channels
            keeps_all_views = self._tta and not self._is_turned
            if keeps_all_views and logits * len(views) > _LOGITS_OF_ALL_VIEWS:
                gigabytes = 4e-9 * logits * len(views)
                raise DataError(
                    f"With --tta, the logits of {origin} would take {gigabytes:.0f} GB. "
                    "Cut it up with --tile, or leave out --tta."
                )
            can_enlarge = not keeps_all_views and self.module.out_channels > 1
            # mmseg's argmax over an enlarged tile takes longer than the model.
            is_costly = logits > _LOGITS or (is_tile and not self._tta)
            if can_enlarge and is_costly and pixels > math.prod(seen):
                return seen
        return None

    def _output(self, sample: Any, prepared: Prepared) -> Any:
        if _OUTPUTS[self.task] not in sample:
            raise ConfigError(
                f"The model of {self.trained.cfg.filename} gives no {_OUTPUTS[self.task]}. predict "
                "takes models that find objects, label pixels or score classes."
            )
        if self.task == DETECTION:
            found = detections_in(sample, prepared.tile, prepared.score_thr)
            self._require_name(max((one.label for one in found), default=0))
            return found
        if self.task == SEGMENTATION:
            self._require_name(self.module.out_channels - 1)
            return labels_in(sample, prepared.tile.size, self.module)
        self._require_name(len(sample.pred_score) - 1)
        return sample.pred_score.float().numpy(force=True)

    def _require_name(self, label: int) -> None:
        if label >= len(self.trained.classes):
            raise ConfigError(
                f"The model predicts class {label}, but its data set names only "
                f"{len(self.trained.classes)} classes. Make the heads' num_classes and the data "
                "set's metainfo.classes agree."
            )


def _by_key(views: list[dict[str, Any]]) -> dict[str, list[Any]]:
    return {key: [view[key] for view in views] for key in views[0]}


def _with_area(size: Size, pixels: int) -> Size:
    height, width = (math.ceil(side * (pixels / math.prod(size)) ** 0.5) for side in size)
    return height, width


def _ask_for_size(sample: Any, size: Size) -> None:
    shrink = np.divide(sample.ori_shape[:2], size)[::-1]
    factors = np.multiply(sample.get("scale_factor", 1), shrink)
    sample.set_metainfo({"ori_shape": size, "scale_factor": tuple(factors.tolist())})
