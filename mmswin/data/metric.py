"""COCO's AP for images with more than 100 objects, or with pixels that have no data."""

from collections.abc import Sequence
from typing import Any

from mmdet.datasets.api_wrappers import COCOeval
from mmdet.evaluation.metrics import coco_metric

from mmswin.data.bands import read_gaps
from mmswin.data.no_data import lies_in_gaps
from mmswin.registry import METRICS


class _UncappedEval(COCOeval):
    def summarize(self) -> None:
        super().summarize()
        precision = self.eval["precision"][:, :, :, 0, -1]  # of all areas, at the last limit
        if (scored := precision[precision > -1]).size:
            self.stats[0] = scored.mean()


@METRICS.register_module()
class CocoMetric(coco_metric.CocoMetric):
    """mmdet's, with the headline AP at the last of ``proposal_nums``, like the other five.

    pycocotools takes that one from an image's best 100 detections of a class, whatever it is told.

    Args:
        skip_gaps: Leave out what is detected where an image has no data, as ``predict`` does.
        bands: Those that the model reads, if it was told which.
    """

    def __init__(
        self, *args: Any, skip_gaps: bool = False, bands: Sequence[int] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._skips_gaps, self._bands = skip_gaps, bands

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        super().process(data_batch, [self._as_scored(sample) for sample in data_samples])

    def outside_gaps(self, path: str, boxes: Any) -> list[int] | None:
        """The places of the boxes that are scored in an image; None if it has no gaps to skip."""
        if not self._skips_gaps or (gaps := read_gaps(path, self._bands)) is None:
            return None
        return [index for index, box in enumerate(boxes.tolist()) if not lies_in_gaps(box, gaps)]

    def _as_scored(self, sample: dict[str, Any]) -> dict[str, Any]:
        found = sample["pred_instances"]
        if (kept := self.outside_gaps(sample.get("img_path", ""), found["bboxes"])) is None:
            return sample
        return {**sample, "pred_instances": {key: each[kept] for key, each in found.items()}}

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        self.use_mp_eval = False
        # mmdet takes the evaluator from its module, and has no argument for another.
        usual, coco_metric.COCOeval = coco_metric.COCOeval, _UncappedEval
        try:
            return super().compute_metrics(results)
        finally:
            coco_metric.COCOeval = usual
