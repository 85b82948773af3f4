"""The transforms that generated configs name. Their arguments are a stored format: only add."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from mmengine.dataset import Compose

from mmswin.data.bands import BandReader, gaps_as_read
from mmswin.data.images import read_header
from mmswin.data.masks import IGNORED_LABEL, MaskCoding, Value
from mmswin.data.no_data import lies_in_gaps
from mmswin.data.painting import paint
from mmswin.registry import TRANSFORMS
from mmswin.settings import Settings

_GAPS = "gaps"  # at the size of the file, whatever later steps do to the image


@TRANSFORMS.register_module()
class LoadImage(BandReader):
    """``LoadImageFromFile`` for any depth and number of bands, with ``BandReader``'s arguments.

    A generated config names it only where the stock transform would misread the files. Without
    arguments, it gives what that one gives for an 8-bit image.
    """

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        header = read_header(path := results["img_path"])
        pixels, gaps = self.read_unscaled(path, header)
        results["img"] = self.for_pipeline(self.fitted_to([pixels], path).scale(pixels))
        if any(header.marks):
            results[_GAPS] = gaps
        results["img_shape"] = results["ori_shape"] = results["img"].shape[:2]
        return results

    def for_pipeline(self, pixels: np.ndarray) -> np.ndarray:
        """What ``read`` gave, as OpenMMLab holds it: three channels as BGR, one without an axis."""
        if self.channels == 3:  # many times faster than copying a reversed view
            return cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_RGB2BGR)
        return np.array(pixels[..., 0] if self.channels == 1 else pixels, order="C")


@TRANSFORMS.register_module()
class LoadMaskAnnotations:
    """mmseg's ``LoadAnnotations`` for masks whose values are not the labels themselves.

    A mask is resized to its image, or painted from the sample's ``seg_outlines``. A sample with
    neither, as in prediction, passes through. Where the image has no data, labels are ignored.

    Args:
        values: The value that marks each class: a grey level, a palette index or ``"#rrggbb"``.
        ignored: The values of pixels that are neither learned nor scored.
        nearest: Give any other value the nearest one's label, instead of refusing the file.
    """

    def __init__(
        self, values: Sequence[Value | None], ignored: Sequence[Value] = (), nearest: bool = False
    ) -> None:
        self.coding = MaskCoding(values, ignored, nearest)

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        if path := results.get("seg_map_path"):
            turn = results.get("seg_map_orientation", 1)
            labels = self.coding.read_onto(results["ori_shape"], path, turn)
        elif "seg_outlines" in results:
            labels = paint(results["seg_outlines"], results["ori_shape"], self.coding)
        else:
            return results
        if (gaps := _gaps_of(results)) is not None:
            labels[gaps] = IGNORED_LABEL
        results["gt_seg_map"] = labels
        results.setdefault("seg_fields", []).append("gt_seg_map")
        return results


@TRANSFORMS.register_module()
class LoadVisibleAnnotations:
    """A toolbox's ``LoadAnnotations``, whose labels are ignored where the image has no data.

    Args:
        loader: That step.
        ignore_index: The label that marks an ignored pixel.
    """

    def __init__(self, loader: Settings, ignore_index: int = IGNORED_LABEL) -> None:
        self._load = Compose([loader])
        self._ignored = np.array(ignore_index, np.min_scalar_type(ignore_index))

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        results = self._load(results)
        if (gaps := _gaps_of(results)) is None:
            return results
        if (labels := results.get("gt_seg_map")) is not None:
            size = labels.shape[1::-1]
            hidden = cv2.resize(gaps.view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
            results["gt_seg_map"] = np.where(hidden, self._ignored, labels)
        if (boxes := results.get("gt_bboxes")) is not None and boxes.shape[-1] == 4:
            corners = getattr(boxes, "tensor", boxes).tolist()
            is_unseen = np.array([lies_in_gaps(box, gaps) for box in corners], bool)
            results["gt_ignore_flags"] = results["gt_ignore_flags"] | is_unseen
        return results


def _gaps_of(results: dict[str, Any]) -> np.ndarray | None:
    """Another reader than ours does not say where they are."""
    if _GAPS in results:
        return results.pop(_GAPS)
    if "img" not in results:
        return None
    return gaps_as_read(results.get("img_path"), np.atleast_3d(results["img"]).shape[2])
