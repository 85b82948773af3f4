"""Training crops that show every class about equally often."""

from typing import Any

import numpy as np

from mmswin.data.masks import IGNORED_LABEL
from mmswin.registry import TRANSFORMS

Window = tuple[int, int, int, int]  # left, top, right, bottom


@TRANSFORMS.register_module()
class BalancedCrop:
    """A crop around an object or a pixel of one of the image's classes, each as likely as another.

    A crop at a random place seldom holds a small or rare class. It serves mmdet and mmseg, and an
    image that is smaller than the crop stays so.

    Args:
        crop_size: Height and width.
        anywhere: The share of crops taken at a random place, which teach the background.
        least_visible: An object is ignored if the crop shows less of it than this share of what
            would fit.
    """

    def __init__(
        self, crop_size: tuple[int, int], anywhere: float = 0.25, least_visible: float = 0.5
    ) -> None:
        self.crop_size, self.anywhere, self.least_visible = crop_size, anywhere, least_visible

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        target = None if np.random.rand() < self.anywhere else _random_target(results)
        window = self._window(results["img"].shape[:2], target)
        if target is None and "gt_bboxes" in results and self._has_only_ignored(results, window):
            # With no object to learn, mmdet's assigners take the ignored ones for background.
            window = self._window(results["img"].shape[:2], _random_target(results))
        left, top, right, bottom = window
        for key in ("img", "gt_seg_map"):
            if key in results:
                results[key] = results[key][top:bottom, left:right]
        results["img_shape"] = results["img"].shape[:2]
        if "gt_bboxes" in results:
            self._crop_objects(results, window)
        return results

    def _window(self, shape: tuple[int, int], target: np.ndarray | None) -> Window:
        """Any that holds the target box whole, or lies within a larger one."""
        image = np.array(shape[::-1])
        size = np.minimum(self.crop_size[::-1], image)
        ends = [0 * size, image - size] if target is None else [target[:2], target[2:] - size]
        first, last = np.sort(np.clip(np.round(ends), 0, image - size).astype(int), axis=0)
        left, top = np.random.randint(first, last + 1).tolist()
        return left, top, left + int(size[0]), top + int(size[1])

    def _view(self, results: dict[str, Any], window: Window) -> tuple[Any, np.ndarray, np.ndarray]:
        """The boxes as a window shows them, the places of those that it shows, and ignore flags."""
        left, top, right, bottom = window
        boxes = results["gt_bboxes"].clone()
        # The most that any crop shows, or an object that is longer would never be learned.
        most = boxes.widths.clamp(max=right - left) * boxes.heights.clamp(max=bottom - top)
        boxes.translate_([-left, -top])
        boxes.clip_((bottom - top, right - left))
        kept = np.flatnonzero(((boxes.widths >= 1) & (boxes.heights >= 1)).numpy())
        is_cut = (boxes.areas < self.least_visible * most).numpy()
        return boxes, kept, results["gt_ignore_flags"] | is_cut

    def _has_only_ignored(self, results: dict[str, Any], window: Window) -> bool:
        _, kept, is_ignored = self._view(results, window)
        return len(kept) > 0 and is_ignored[kept].all()

    def _crop_objects(self, results: dict[str, Any], window: Window) -> None:
        results["gt_bboxes"], kept, results["gt_ignore_flags"] = self._view(results, window)
        for key in ("gt_bboxes", "gt_bboxes_labels", "gt_ignore_flags"):
            results[key] = results[key][kept]
        if "gt_masks" in results:
            results["gt_masks"] = _cropped_masks(results["gt_masks"], kept, window)


def _random_target(results: dict[str, Any]) -> np.ndarray | None:
    """The box of an object or a pixel; None if the image has no label."""
    if "gt_bboxes" in results:
        labels = np.where(results["gt_ignore_flags"], -1, results["gt_bboxes_labels"])
        chosen = _random_place(labels, np.unique(labels[labels >= 0]))
        return None if chosen is None else results["gt_bboxes"].numpy()[chosen]
    labels = results["gt_seg_map"]
    present = np.flatnonzero(np.bincount(labels.ravel()))
    if (chosen := _random_place(labels, present[present != IGNORED_LABEL])) is None:
        return None
    y, x = divmod(chosen, labels.shape[1])
    return np.array([x, y, x + 1, y + 1])


def _random_place(labels: np.ndarray, classes: np.ndarray) -> int | None:
    if not len(classes):
        return None
    return int(np.random.choice(np.flatnonzero(labels == np.random.choice(classes))))


def _cropped_masks(masks: Any, kept: np.ndarray, window: Window) -> Any:
    if isinstance(masks.masks, np.ndarray):
        return masks[kept].crop(np.array(window))
    # Polygons are only moved. mmdet's crop cuts them with shapely, and drops any invalid one.
    shape = window[3] - window[1], window[2] - window[0]
    return masks.crop_and_resize(np.tile(window, (len(kept), 1)), shape, kept)
