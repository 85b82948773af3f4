"""COCO's AP for images with more than 100 objects."""

from typing import Any

from mmdet.datasets.api_wrappers import COCOeval
from mmdet.evaluation.metrics import coco_metric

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
    """

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        self.use_mp_eval = False
        # mmdet takes the evaluator from its module, and has no argument for another.
        usual, coco_metric.COCOeval = coco_metric.COCOeval, _UncappedEval
        try:
            return super().compute_metrics(results)
        finally:
            coco_metric.COCOeval = usual
