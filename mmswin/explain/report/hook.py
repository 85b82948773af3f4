"""Following a test, in each of its processes, and writing the report in the first."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from mmengine import dist
from mmengine.dataset import Compose
from mmengine.hooks import Hook
from mmengine.model import BaseTTAModel

from mmswin.config import parts
from mmswin.data.masks import IGNORED_LABEL
from mmswin.equivariant.averaging import TurnedSegmentor
from mmswin.errors import ArgumentError
from mmswin.explain.report import writing
from mmswin.explain.report.classification import ClassificationTally
from mmswin.explain.report.page import Example, Subject
from mmswin.explain.report.segmentation import SegmentationTally
from mmswin.explain.report.tally import WORST, Tally
from mmswin.inference.colours import class_colours
from mmswin.runs.trained import TrainedModel
from mmswin.settings import kind
from mmswin.wording import say


class ReportHook(Hook):
    """Refuses an unfit ``folder`` at once. Call ``write`` after the test."""

    def __init__(self, model: TrainedModel, folder: Path, data: Path | None) -> None:
        if model.cfg.get("default_scope") not in ("mmdet", "mmseg", "mmpretrain"):
            raise ArgumentError("--report is for the models of mmdet, mmseg and mmpretrain.")
        model.require_classes()
        writing.require_free(folder, data)
        self._model, self._folder = model, folder

    def before_test(self, runner: Any) -> None:
        loader = runner.test_dataloader
        self._dataset, self._tally = loader.dataset, self._new_tally(runner)
        self._data_root = parts.test_dataset(runner.cfg).get("data_root")
        first = parts.test_pipeline(runner.cfg)[0]
        self._reader = Compose([first] if kind(first).startswith("Load") else [])
        # A sampler repeats some images at the end, so that every process has as many.
        own = len(range(runner.rank, len(loader.dataset), runner.world_size))
        self._order = iter(list(islice(chain.from_iterable(loader.batch_sampler), own)))

    def after_test_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Sequence[Any] = ()
    ) -> None:
        for sample, index in zip(outputs, self._order, strict=False):
            info = self._dataset.get_data_info(index)
            if "img_path" in info and sample.get("img_path", info["img_path"]) != info["img_path"]:
                raise ArgumentError("--report needs a test sampler that keeps one order.")
            if as_scored := getattr(runner.test_evaluator, "visible", None):
                info = as_scored(info)
            self._tally.add(index, info, sample)

    def after_test(self, runner: Any) -> None:
        for other in (dist.gather_object(self._tally) or ())[1:]:
            self._tally.merge(other)

    def write(self, metrics: Mapping[str, float]) -> None:
        if not dist.is_main_process():
            return
        assessment, worst = self._tally.assess(), []
        names = {index: self._name(index) for index in assessment.images}
        for index in islice(assessment.images, WORST):
            if drawn := self._tally.draw(index, partial(self._read, index)):
                worst.append(Example(names[index], *drawn))
        subject = Subject(self._model.checkpoint.name, self._data_root, self._model.task, metrics)
        page = writing.write_report(self._folder, subject, assessment, names, worst)
        say(f"Report: {page}")

    def _new_tally(self, runner: Any) -> Tally:
        classes, metrics = self._model.classes, runner.test_evaluator.metrics
        colours = class_colours(classes, self._model.metainfo.get("palette"))
        if runner.cfg.default_scope == "mmpretrain":
            return ClassificationTally(classes, colours)
        if runner.cfg.default_scope == "mmseg":
            ignored = getattr(next(iter(metrics), None), "ignore_index", IGNORED_LABEL)
            return SegmentationTally(classes, colours, ignored, _keeps_logits(runner.model))
        from mmswin.explain.report.detection import DetectionTally  # pycocotools comes with mmdet

        scores_masks = any("segm" in getattr(metric, "metrics", ()) for metric in metrics)
        return DetectionTally(classes, colours, scores_masks)

    def _name(self, index: int) -> str:
        if not (path := self._dataset.get_data_info(index).get("img_path")):
            return f"image {index}"
        file, root = Path(path), self._data_root or ""
        return str(file.relative_to(root) if file.is_relative_to(root) else file)

    def _read(self, index: int) -> np.ndarray:
        return self._reader(self._dataset.get_data_info(index))["img"]


def _keeps_logits(segmentor: Any) -> bool:
    """mmseg's own merging of views hands on the logits of the last one."""
    merger = next((each for each in segmentor.modules() if isinstance(each, BaseTTAModel)), None)
    return merger is None or isinstance(merger, TurnedSegmentor)
