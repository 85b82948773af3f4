"""A detector's part of a report. Masks are scored as they come, and only boxes are kept."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from mmswin.errors import ArgumentError
from mmswin.explain.report import matching, pictures
from mmswin.explain.report.assessment import Assessment
from mmswin.explain.report.curves import THRESHOLDS
from mmswin.explain.report.matching import RIGHT, UNSCORED, WRONG
from mmswin.explain.report.tally import Info, Tally

_GREEN, _ORANGE, _RED, _GREY = (0, 200, 120), (255, 170, 0), (255, 40, 80), (190, 190, 190)


class _Scored(NamedTuple):
    scores: np.ndarray
    labels: np.ndarray
    outcomes: np.ndarray  # at each of COCO's IoUs


class _Scene(NamedTuple):
    """An image's objects, and its detections with the best first."""

    objects: np.ndarray
    labels: np.ndarray
    is_crowd: np.ndarray
    boxes: np.ndarray
    by_box: _Scored
    by_mask: _Scored | None
    finds: np.ndarray  # the object that each detection finds at an IoU of 0.5, or -1

    def at(self, threshold: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The places of the right detections, the wrong ones and the missed objects."""
        is_kept = self.by_box.scores.astype(np.float64) > threshold
        outcomes = self.by_box.outcomes[:, 0]
        right, wrong = (np.flatnonzero(is_kept & (outcomes == each)) for each in (RIGHT, WRONG))
        return right, wrong, np.setdiff1d(np.flatnonzero(~self.is_crowd), self.finds[right])


class DetectionTally(Tally):
    """``scores_masks`` says whether the data's masks are real, and not made from its boxes."""

    images: dict[int, _Scene]

    def __init__(self, classes: Sequence[str], colours: np.ndarray, scores_masks: bool) -> None:
        super().__init__(classes, colours)
        self._scores_masks, self._threshold = scores_masks, 0.0

    def add(self, index: int, info: Info, sample: Any) -> None:
        if "pred_instances" not in sample or "instances" not in info:
            raise ArgumentError("--report needs a detector's boxes, and data that has labels.")
        found, truth = sample.pred_instances, info["instances"]
        objects = np.array([each["bbox"] for each in truth], float).reshape(-1, 4)
        labels = np.array([each["bbox_label"] for each in truth], int)
        is_crowd = np.array([each.get("ignore_flag", False) for each in truth], bool)
        predicted = found.labels.int().numpy(force=True)

        def scored(scores: Any, overlap: np.ndarray) -> tuple[_Scored, np.ndarray, np.ndarray]:
            scores = scores.float().numpy(force=True)
            order = np.argsort(-scores, kind="stable")
            of_own_class = overlap * (predicted[:, None] == labels)
            outcomes, finds = matching.match(of_own_class[order], is_crowd)
            return _Scored(scores[order], predicted[order], outcomes), order, finds[:, 0].copy()

        boxes, by_mask = found.bboxes.float().numpy(force=True), None
        overlap = matching.overlaps(matching.as_coco(boxes), matching.as_coco(objects), is_crowd)
        by_box, order, finds = scored(found.scores, overlap)
        if self._scores_masks:
            masks = [_encoded(mask) for mask in found.get("masks", ())]
            outlines = [_outline(each.get("mask"), info["height"], info["width"]) for each in truth]
            overlap = matching.overlaps(masks, outlines, is_crowd)
            by_mask = scored(found.get("mask_scores", found.scores), overlap)[0]
        self.images[index] = _Scene(objects, labels, is_crowd, boxes[order], by_box, by_mask, finds)
        counts = by_box.outcomes[:, 0] != UNSCORED
        is_right = by_box.outcomes[counts, 0] == RIGHT
        self.scores.add(by_box.labels[counts], by_box.scores[counts], is_right)

    def assess(self) -> Assessment:
        scenes = dict(sorted(self.images.items()))
        total = sum(int((~scene.is_crowd).sum()) for scene in scenes.values())
        overall = self.scores.curve(slice(None), total)
        self._threshold = float(THRESHOLDS[overall.best or 0])
        confusion: Counter[tuple[int, int]] = Counter()
        counts = {}
        for index, scene in scenes.items():
            right, wrong, missed = scene.at(self._threshold)
            confusion.update(self._pairs(scene, right, wrong, missed))
            counts[index] = {"missed": len(missed), "wrong": len(wrong), "right": len(right)}
        ranked = sorted(counts, key=lambda n: -counts[n]["missed"] - counts[n]["wrong"])
        images: dict[int, dict[str, object]] = {index: {**counts[index]} for index in ranked}
        assessment = Assessment(
            self.classes, "object", confusion, images, overall=overall, ranked_by="ap"
        )
        labelled = assessment.table["labelled"]
        areas = _average_precisions([scene.by_box for scene in scenes.values()], labelled)
        assessment.table |= {"ap50": areas[:, 0], "ap": areas.mean(1)}
        if masks := [scene.by_mask for scene in scenes.values() if scene.by_mask]:
            assessment.table["mask_ap"] = _average_precisions(masks, labelled).mean(1)
        assessment.add_curves(self.scores, with_area=False)
        return assessment

    def draw(self, index: int, read: Callable[[], np.ndarray]) -> tuple[Image.Image, str] | None:
        scene = self.images[index]
        right, wrong, missed = scene.at(self._threshold)
        if not len(wrong) + len(missed):
            return None
        labelled = [
            (scene.objects[place], int(scene.labels[place]), None, colour)
            for places, colour in (
                (missed, _ORANGE),
                (scene.finds[right], _GREEN),
                (np.flatnonzero(scene.is_crowd), _GREY),
            )
            for place in places
        ]
        scores, labels, _ = scene.by_box
        predicted = [
            (scene.boxes[place], int(labels[place]), float(scores[place]), colour)
            for places, colour in ((wrong, _RED), (right, _GREEN))
            for place in places
        ]
        pixels = read()
        panels = {
            title: pictures.canvas(pixels, self.classes, self.colours).boxes(boxes)
            for title, boxes in (
                ("Labels: found in green, missed in orange", labelled),
                ("Detections: right in green, wrong in red", predicted),
            )
        }
        caption = f"{len(missed):,} missed, {len(wrong):,} wrong, {len(right):,} right."
        return pictures.side_by_side(panels), caption

    def _pairs(
        self, scene: _Scene, right: np.ndarray, wrong: np.ndarray, missed: np.ndarray
    ) -> list[tuple[int, int]]:
        """Labels and predictions. A wrong box on a missed object has confused their classes."""
        nothing, predicted = len(self.classes), scene.by_box.labels
        boxes = matching.as_coco(scene.boxes[wrong]), matching.as_coco(scene.objects[missed])
        no_crowds = np.zeros(len(missed), bool)
        overlap = matching.overlaps(*boxes, no_crowds)
        taken = matching.match(overlap, no_crowds, matching.IOUS[:1])[1][:, 0]
        beneath = np.append(scene.labels[missed], nothing)[taken]
        unseen = np.delete(scene.labels[missed], taken[taken >= 0])
        return [
            *((label, label) for label in predicted[right].tolist()),
            *zip(beneath.tolist(), predicted[wrong].tolist(), strict=True),
            *((label, nothing) for label in unseen.tolist()),
        ]


def _average_precisions(parts: list[_Scored], labelled: np.ndarray) -> np.ndarray:
    """``[classes, IoUs]``."""
    scores, labels, outcomes = map(np.concatenate, zip(*parts, strict=True))
    areas = np.full((len(labelled), len(matching.IOUS)), np.nan)
    for label in np.flatnonzero(labelled):
        own = labels == label
        areas[label] = matching.average_precisions(scores[own], outcomes[own], labelled[label])
    return areas


def _encoded(mask: Any) -> Any:
    if isinstance(mask, dict):
        return mask
    return coco_mask.encode(np.asfortranarray(mask.numpy(force=True), np.uint8))


def _outline(outline: Any, height: int, width: int) -> Any:
    """Any of COCO's three forms, as compressed runs."""
    if isinstance(outline, dict):
        is_plain = isinstance(outline["counts"], list)
        return coco_mask.frPyObjects(outline, height, width) if is_plain else outline
    if polygons := [each for each in outline or () if len(each) >= 6]:
        return coco_mask.merge(coco_mask.frPyObjects(polygons, height, width))
    return coco_mask.frPyObjects({"size": [height, width], "counts": [height * width]}, 0, 0)
