"""Graphs that take an 8-bit RGB image of any size, and answer in its pixels as ``predict`` does."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.dataset import pseudo_collate
from torch import Tensor

from mmswin.errors import ExportError
from mmswin.export import resizing
from mmswin.export.description import in_channels, normalisation
from mmswin.export.graphs import TOLERANCE, Axes, Graph, Mismatch

INPUT_AXES = ("height", "width", None)
_CLASSES_AT_ONCE = 16  # whose logits are enlarged to the image's size
_TIED_PIXELS = 0.002  # the share whose two best logits may swap by rounding


class Preparation(NamedTuple):
    steps: Sequence[Mapping[str, Any]]  # the test pipeline's reader, resizing and cropping
    run: Callable[[np.ndarray], dict[str, Any]]  # the real pipeline, on an RGB image
    score_thr: float


class EndToEnd(Graph):
    """Wraps the graph that takes normalised images. It is checked against the real pipeline."""

    def __init__(self, graph: Graph, preparation: Preparation) -> None:
        super().__init__(graph.model)
        reader = preparation.steps[0]
        if in_channels(graph.model) != 3 or list(reader.get("bands") or (1, 2, 3)) != [1, 2, 3]:
            raise ExportError(
                "--end-to-end is for RGB images, and this model takes other bands. Leave it out."
            )
        self.graph, self._preparation = graph, preparation
        self._steps = resizing.steps_of(preparation.steps)
        self._normalisation = normalisation(graph.model)

    def _inputs(self, image: Tensor) -> Tensor:
        for step in self._steps:
            image = step(image)
        image, given = image.float(), self._normalisation
        if given.get("channel_order") != "RGB":
            image = image.flip(2)
        mean, std = torch.tensor(given.get("mean", 0.0)), torch.tensor(given.get("std", 1.0))
        return ((image - mean) / std).permute(2, 0, 1)[None]

    def _sample(self, image: Tensor) -> Any:
        """What the toolbox predicts."""
        return self.model.test_step(pseudo_collate([self._preparation.run(image.numpy())]))[0]


class ClassScores(EndToEnd):
    task = "classification"

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        (logits,) = self.graph(self._inputs(image))
        return tuple(logits[0].softmax(0).topk(int(logits.shape[1])))

    def expected(self, image: Tensor) -> Sequence[Tensor]:
        return tuple(self._sample(image).pred_score.sort(descending=True))

    def axes(self, outputs: Sequence[Tensor]) -> Axes:
        return {"scores": (None,), "labels": (None,)}

    def difference(self, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
        ours, theirs = (scores[labels.argsort()] for scores, labels in (actual, expected))
        return super().difference([ours], [theirs])


class Labels(EndToEnd):
    task = "segmentation"

    def __init__(self, graph: Graph, preparation: Preparation) -> None:
        if "slide" in graph.describe():
            raise ExportError(
                "--end-to-end takes each image whole, and this model tests with sliding windows. "
                "Leave it out, or set model.test_cfg.mode=whole with --cfg-options."
            )
        super().__init__(graph, preparation)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        (logits,), head = self.graph(self._inputs(image)), self.model.decode_head
        for first in range(0, head.out_channels, _CLASSES_AT_ONCE):
            part = logits[:, first : first + _CLASSES_AT_ONCE]
            part = F.interpolate(part, image.shape[:2], None, "bilinear", head.align_corners)
            values, places = part[0].max(0)
            if first == 0:
                best, labels = values, places
            else:
                labels = torch.where(values > best, places + first, labels)
                best = torch.maximum(values, best)
        return ((best.sigmoid() > head.threshold).long() if head.out_channels == 1 else labels,)

    def expected(self, image: Tensor) -> Sequence[Tensor]:
        return [self._sample(image).pred_sem_seg.data[0].long()]

    def axes(self, outputs: Sequence[Tensor]) -> Axes:
        return {"label_map": ("height", "width")}

    def difference(self, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
        if actual[0].shape != expected[0].shape:
            return super().difference(actual, expected)
        if (share := (actual[0] != expected[0]).float().mean().item()) > _TIED_PIXELS:
            raise Mismatch(f"labels {share:.1%} of the pixels otherwise")
        return share


class Objects(EndToEnd):
    task = "detection"

    def __init__(self, graph: Graph, preparation: Preparation) -> None:
        super().__init__(graph, preparation)
        self._threshold().clamp_(min=preparation.score_thr)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        inputs = self._inputs(image)
        boxes, scores, labels, _, *masks = self.graph(inputs)
        (height, width), seen = resizing.sides(image), resizing.sides(inputs[0, 0])
        factors = torch.stack([seen[1] / width, seen[0] / height] * 2).float()
        boxes = boxes / factors
        if not masks:
            return boxes, scores, labels
        # One spare mask, since runtimes differ on a product of empty batches.
        spans = torch.cat([boxes, torch.zeros(1, 4)])
        cells = torch.cat([masks[0], torch.zeros(1, *map(int, masks[0].shape[1:]))])
        rows = _bilinear(height, spans[:, 1], spans[:, 3], cells.shape[1])
        columns = _bilinear(width, spans[:, 0], spans[:, 2], cells.shape[2])
        pasted = rows @ cells @ columns.transpose(1, 2)
        return boxes, scores, labels, (pasted >= self.model.roi_head.test_cfg.mask_thr_binary)[:-1]

    def expected(self, image: Tensor) -> Sequence[Tensor]:
        self.model.roi_head.test_cfg.score_thr = self._threshold().item()
        found = self._sample(image).pred_instances
        return [found[key] for key in ("bboxes", "scores", "labels", "masks") if key in found]

    def axes(self, outputs: Sequence[Tensor]) -> Axes:
        named: Axes = {"boxes": ("detections", None)}
        named |= dict.fromkeys(("scores", "labels"), ("detections",))
        return named | ({"masks": ("detections", "height", "width")} if len(outputs) > 3 else {})

    def describe(self) -> dict[str, Any]:
        return {"score_threshold": round(self._threshold().item(), 6)}

    def variants(self) -> list[dict[str, float]]:
        return [{f"graph.{name}": 0.0 for name in each} for each in self.graph.variants()]

    def difference(self, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
        """A mask counts by how much it covers of each sixteenth of the image, to within 1%."""

        def coarse(outputs: Sequence[Tensor]) -> list[Tensor]:
            covered = [F.adaptive_avg_pool2d(each[:, None].float(), 4) for each in outputs[3:]]
            return [*outputs[:3], *(each * (TOLERANCE / 0.01) for each in covered)]

        return self.graph.difference(coarse(actual), coarse(expected))

    def _threshold(self) -> Tensor:
        return self.graph.get_buffer("score_threshold")


def _bilinear(pixels: Tensor, starts: Tensor, ends: Tensor, cells: int) -> Tensor:
    """``[N, pixels, cells]``: each cell's weight, where a mask's cells span from start to end."""
    places = resizing.counting(pixels).float() + 0.5 - starts[:, None]
    places = places / (ends - starts).clamp(min=1e-6)[:, None] * cells - 0.5
    return (1 - (places[:, :, None] - torch.arange(cells)).abs()).clamp(min=0)


def end_to_end(graph: Graph, preparation: Preparation) -> EndToEnd:
    kinds = {each.task: each for each in (ClassScores, Labels, Objects)}
    return kinds[graph.task](graph, preparation)


def picture(shape: tuple[int, int, int]) -> Tensor:
    """The same blobs of colour at every call. A trained model sees more in them than in noise."""
    generator, size = torch.Generator().manual_seed(sum(shape)), shape[1:]
    blobs = F.interpolate(torch.rand(1, 3, 6, 6, generator=generator), size, mode="bicubic")
    grain = torch.rand(1, 3, *size, generator=generator)
    return (235 * blobs + 20 * grain).clamp(0, 255)[0].permute(1, 2, 0).contiguous().byte()
