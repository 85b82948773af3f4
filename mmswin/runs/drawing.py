"""Drawing a prediction on its image, with the toolbox's own visualiser."""

from typing import Any

import cv2
import numpy as np
from mmengine.registry import VISUALIZERS
from PIL import Image
from torch import Tensor

# Smaller images are drawn enlarged, because the visualisers' text has a fixed size.
_LEGIBLE_SIDE = 480
_NAMED_REGION_RADIUS = 6  # in pixels; a name would hide a thinner region
_VISUALIZERS = {"mmdet": "mmdet.DetLocalVisualizer", "mmseg": "mmseg.SegLocalVisualizer"}


class Painter:
    """Draws the data samples of one toolbox and one set of classes."""

    def __init__(self, scope: str, dataset_meta: dict[str, Any]) -> None:
        self._draw = self._draw_objects if scope == "mmdet" else self._draw_regions
        self._visualizer = VISUALIZERS.get(_VISUALIZERS[scope])(name="predict", alpha=0.5)
        # matplotlib would read the text between two dollar signs as a formula.
        self._classes = [name.replace("$", r"\$") for name in dataset_meta["classes"]]
        self._visualizer.dataset_meta = {**dataset_meta, "classes": self._classes}
        # The visualiser hands its picture to this method, meaning to store it in a back end.
        self._visualizer.add_image = lambda name, image, step=0: self._visualizer.set_image(image)

    def draw(self, pixels: np.ndarray, sample: Any) -> Image.Image:
        zoom = -(-_LEGIBLE_SIDE // max(pixels.shape[:2]))
        self._draw(pixels.repeat(zoom, axis=0).repeat(zoom, axis=1), sample, zoom)
        return Image.fromarray(self._visualizer.get_image())

    def _draw_objects(self, pixels: np.ndarray, sample: Any, zoom: int) -> None:
        instances = sample.pred_instances.clone()
        instances.bboxes = instances.bboxes * zoom
        if "masks" in instances:
            instances.masks = _enlarge(instances.masks, zoom)
        shown = type(sample)(pred_instances=instances)
        self._visualizer.add_datasample("", pixels, shown, draw_gt=False, pred_score_thr=-1)

    def _draw_regions(self, pixels: np.ndarray, sample: Any, zoom: int) -> None:
        labels = _enlarge(sample.pred_sem_seg.data, zoom)
        shown = type(sample)(pred_sem_seg=type(sample.pred_sem_seg)(data=labels))
        # mmseg's own names are half transparent, and can land outside their region.
        self._visualizer.add_datasample("", pixels, shown, draw_gt=False, with_labels=False)
        for label in labels.unique().tolist():
            region = np.pad(labels[0].numpy() == label, 1).astype(np.uint8)
            _, depth, _, innermost = cv2.minMaxLoc(cv2.distanceTransform(region, cv2.DIST_L2, 3))
            if depth >= _NAMED_REGION_RADIUS:
                self._visualizer.draw_texts(
                    self._classes[label],
                    np.array(innermost) - 1,
                    font_sizes=max(10, max(pixels.shape) // 64),
                    colors="white",
                    vertical_alignments="center",
                    horizontal_alignments="center",
                    bboxes={"facecolor": "black", "alpha": 0.7, "pad": 1.5, "edgecolor": "none"},
                )


def _enlarge(maps: Tensor, zoom: int) -> Tensor:
    return maps.repeat_interleave(zoom, dim=-1).repeat_interleave(zoom, dim=-2)
