"""The transforms that generated configs name. Their arguments are a stored format: only add."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from mmswin.data.bands import BandReader
from mmswin.data.images import upright
from mmswin.data.masks import MaskCoding, Value
from mmswin.data.painting import paint
from mmswin.registry import TRANSFORMS


@TRANSFORMS.register_module()
class LoadImage(BandReader):
    """``LoadImageFromFile`` for any depth and number of bands, with ``BandReader``'s arguments.

    A generated config names it only where the stock transform would misread the files. Without
    arguments, it gives what that one gives for an 8-bit image.
    """

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        results["img"] = self.for_pipeline(self.read(results["img_path"]))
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
    neither, as in prediction, passes through.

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
            labels = upright(self.coding.read(path), results.get("seg_map_orientation", 1))
            results["gt_seg_map"] = cv2.resize(
                np.ascontiguousarray(labels),
                results["ori_shape"][::-1],
                interpolation=cv2.INTER_NEAREST_EXACT,
            )
        elif "seg_outlines" in results:
            results["gt_seg_map"] = paint(
                results["seg_outlines"], results["ori_shape"], self.coding
            )
        else:
            return results
        results.setdefault("seg_fields", []).append("gt_seg_map")
        return results
