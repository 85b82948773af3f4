"""The wrappers that a config names as its ``tta_model``."""

from collections.abc import Sequence
from typing import Any

from mmdet.structures.mask import mask2bbox
from mmengine.model import BaseTTAModel
from mmengine.structures import InstanceData

from mmswin.det.tta import regions
from mmswin.det.tta.views import View, pool
from mmswin.equivariant.averaging import Turned, TurnedModel, as_batch
from mmswin.equivariant.groups import Element
from mmswin.equivariant.raster import turn_image
from mmswin.equivariant.turns import turn_boxes
from mmswin.errors import ConfigError
from mmswin.registry import MODELS

_IOU_WITHOUT_NMS = 0.6  # for detectors whose test_cfg has none, such as Sparse R-CNN


@MODELS.register_module()
class MultiViewDetector(BaseTTAModel):
    """In place of mmdet's ``DetTTAModel``, which cannot merge masks.

    Mask R-CNN, cascades and HTC average their heads' outputs over the views. Any other detector
    runs on each view alone, and the best of the detections that overlap is kept, with its mask.
    Thresholds and counts are those of the detector's own ``test_cfg``.
    """

    def test_step(self, data: dict[str, Any]) -> list[Any]:
        """``data`` holds a list for each view, with an entry for each image."""
        inputs, samples = (zip(*data[key], strict=True) for key in ("inputs", "data_samples"))
        return [self._predict(*image) for image in zip(inputs, samples, strict=True)]

    def merge_preds(self, data_samples_list: Any) -> list[Any]:
        raise NotImplementedError("Views are merged before they are predictions. Call test_step.")

    def _predict(self, inputs: Sequence[Any], samples: Sequence[Any]) -> Any:
        batches = [
            self.module.data_preprocessor({"inputs": [pixels], "data_samples": [sample]}, False)
            for pixels, sample in zip(inputs, samples, strict=True)
        ]
        views = [View(batch["inputs"], *batch["data_samples"]) for batch in batches]
        (result,) = batches[0]["data_samples"]
        result.pred_instances = self._merged(views)
        return result

    def _merged(self, views: Sequence[View]) -> InstanceData:
        if regions.can_average(self.module):
            return regions.average(self.module, views)
        settings = self.module.test_cfg or {}
        settings = settings.get("rcnn") or settings
        threshold = (settings.get("nms") or {}).get("iou_threshold", _IOU_WITHOUT_NMS)
        return pool([self._detect(view) for view in views], threshold, settings.get("max_per_img"))

    def _detect(self, view: View) -> InstanceData:
        (sample,) = self.module(view.inputs, [view.sample], mode="predict")
        if "pred_instances" not in sample or "pred_panoptic_seg" in sample:
            raise ConfigError(
                f"Test-time augmentation merges boxes and masks, and {type(self.module).__name__} "
                "predicts something else. Leave out --tta."
            )
        found = sample.pred_instances
        if "masks" in found:
            if not found.bboxes.any():  # SOLO's boxes are all zeros
                found.bboxes = mask2bbox(found.masks)
            found.masks = view.upright_masks(found.masks)
        found.bboxes = view.upright_boxes(found.bboxes)
        return found


class TurnedDetector(TurnedModel, MultiViewDetector):
    """The same merging, of the turns of each image.

    It takes place in the frame of the view that comes first, which is the same for a turned copy
    of the image. So it does not matter that pasting masks, or rounding, favours a corner.
    """

    def test_step(self, data: dict[str, Any]) -> list[Any]:
        return [self._predict_turned(*image) for image in self.images_in(data)]

    def _predict_turned(self, result: Any, turned: Sequence[Turned]) -> Any:
        to_image = turned[0].turn.inverse()
        views = [self._view(each, each.turn * to_image) for each in turned]
        found = self._merged(views)
        found.bboxes = turn_boxes(to_image, found.bboxes, views[0].image_size)
        if "masks" in found:
            found.masks = turn_image(to_image, found.masks).contiguous()
        result.pred_instances = found
        return result

    def _view(self, turned: Turned, turn: Element) -> View:
        batch = self.module.data_preprocessor(as_batch(turned), False)
        return View(batch["inputs"], batch["data_samples"][0], turn)
