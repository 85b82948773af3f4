"""Scoring a detector only where its images have data, whatever the config's metrics."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import PurePath
from typing import Any

import numpy as np
from mmdet.evaluation import CocoMetric
from mmdet.structures.mask import mask2bbox
from mmengine import dist
from mmengine.evaluator import Evaluator

from mmswin.data.bands import gaps_as_read
from mmswin.data.no_data import lies_in_gaps


class VisibleEvaluator(Evaluator):
    """Keeps from ``evaluator`` the detections and labelled objects that lie in gaps.

    ``bands`` are those that the model reads, if it was told which.
    """

    def __init__(self, evaluator: Evaluator, bands: Sequence[int] | None) -> None:
        super().__init__(evaluator.metrics)
        self._evaluator, self._bands, self._dataset_meta = evaluator, bands, evaluator.dataset_meta
        self._gaps: dict[str, np.ndarray] = {}  # of the latest batch's files
        self._unseen: set[tuple[int, Any]] = set()  # a metric's place, and an annotation's id

    def process(self, data_samples: Sequence[Any], data_batch: Any = None) -> None:
        """Changes the samples, so that hooks also draw and report what is scored."""
        self._gaps = {}
        for sample in (each for each in data_samples if "pred_instances" in each):
            path = sample.get("img_path")
            if (gaps := gaps_as_read(path, _channels(data_batch), self._bands)) is None:
                continue
            self._gaps[path], found = gaps, sample.pred_instances
            is_seen = [not lies_in_gaps(box, gaps) for box in _boxes(found).tolist()]
            sample.pred_instances = found[np.flatnonzero(is_seen)]
            if "instances" in sample:
                sample.set_metainfo(self.visible(sample.metainfo))
            self._unseen.update(self._annotations_in(gaps, sample))
        self._evaluator.process(data_samples, data_batch)

    def visible(self, info: Mapping[str, Any]) -> dict[str, Any]:
        """What a data set says of an image in the latest batch, less the objects in its gaps."""
        if "instances" not in info or (gaps := self._gaps.get(info.get("img_path", ""))) is None:
            return dict(info)
        seen = [each for each in info["instances"] if not lies_in_gaps(each["bbox"], gaps)]
        return {**info, "instances": seen}

    def evaluate(self, size: int) -> dict[str, Any]:
        unseen = set(chain.from_iterable(dist.all_gather_object(self._unseen)))
        for place, file in self._annotation_files():
            objects = file.dataset.get("annotations", ())
            if len(seen := [e for e in objects if (place, e["id"]) not in unseen]) < len(objects):
                file.dataset["annotations"] = seen
                (getattr(file, "createIndex", None) or file._create_index)()  # COCO's, or LVIS's
        return self._evaluator.evaluate(size)

    def _annotations_in(self, gaps: np.ndarray, sample: Any) -> Iterator[tuple[int, Any]]:
        name, image_id = PurePath(sample.img_path).name, sample.get("img_id")
        for place, file in self._annotation_files():
            # The files of several data sets may give one id to different images.
            if not file.imgs.get(image_id, {}).get("file_name", name).endswith(name):
                continue
            for each in file.load_anns(file.get_ann_ids(img_ids=[image_id])):
                left, top, width, height = each["bbox"]
                if lies_in_gaps((left, top, left + width, top + height), gaps):
                    yield place, each["id"]

    def _annotation_files(self) -> Iterator[tuple[int, Any]]:
        """Of the metrics that read the labels themselves, and not from the samples."""
        for place, metric in enumerate(self.metrics):
            file = getattr(metric, "_lvis_api", None) or getattr(metric, "_coco_api", None)
            if isinstance(metric, CocoMetric) and file is not None:
                yield place, file


def _boxes(found: Any) -> Any:
    """SOLO's are all zeros."""
    return mask2bbox(found.masks) if "masks" in found and not found.bboxes.any() else found.bboxes


def _channels(batch: Mapping[str, Any]) -> int:
    image = batch["inputs"][0]
    return (image[0] if isinstance(image, list | tuple) else image).shape[-3]  # --tta lists views
