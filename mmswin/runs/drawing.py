"""Drawing a prediction on its image, with the toolbox's own visualiser."""

from typing import Any

import numpy as np
from mmengine.registry import VISUALIZERS
from PIL import Image
from torch import Tensor

# Smaller images are drawn enlarged, because the visualisers' text has a fixed size.
_LEGIBLE_SIDE = 480
_VISUALIZERS = {"mmdet": "mmdet.DetLocalVisualizer", "mmseg": "mmseg.SegLocalVisualizer"}


class Painter:
    """Draws the data samples of one toolbox and one set of classes."""

    def __init__(self, scope: str, dataset_meta: dict[str, Any]) -> None:
        self._is_detection = scope == "mmdet"
        self._visualizer = VISUALIZERS.get(_VISUALIZERS[scope])(name="predict", alpha=0.5)
        classes = dataset_meta["classes"]
        if self._is_detection:  # matplotlib would read text between dollar signs as a formula
            classes = [name.replace("$", r"\$") for name in classes]
        self._visualizer.dataset_meta = {**dataset_meta, "classes": classes}
        # The visualiser hands its picture to this method, meaning to store it in a back end.
        self._visualizer.add_image = self._keep

    def draw(self, pixels: np.ndarray, sample: Any) -> Image.Image:
        zoom = -(-_LEGIBLE_SIDE // max(pixels.shape[:2]))
        shown, options = type(sample)(), {}
        if self._is_detection:
            shown.pred_instances = instances = sample.pred_instances.clone()
            instances.bboxes = instances.bboxes * zoom
            if "masks" in instances:
                instances.masks = _enlarge(instances.masks, zoom)
            options["pred_score_thr"] = -1.0  # the caller has chosen what to show
        else:
            labels = sample.pred_sem_seg
            shown.pred_sem_seg = type(labels)(data=_enlarge(labels.data, zoom))
        pixels = pixels.repeat(zoom, axis=0).repeat(zoom, axis=1)
        self._visualizer.add_datasample("prediction", pixels, shown, draw_gt=False, **options)
        return self._picture

    def _keep(self, name: str, image: np.ndarray, step: int = 0) -> None:
        self._picture = Image.fromarray(image)


def _enlarge(maps: Tensor, zoom: int) -> Tensor:
    return maps.repeat_interleave(zoom, dim=-1).repeat_interleave(zoom, dim=-2)
