"""RepPoints v2's losses and decoding, one position and one object at a time, in plain Python.

Maps are the head's six outputs as nested lists: ``maps[kind][level][image][channel][row][column]``.
"""

import math
import statistics
from itertools import product
from typing import NamedTuple

CLS, INIT, REFINE, CORNER_SCORE, CORNER_OFFSET, SEMANTIC = range(6)


class Cell(NamedTuple):
    level: int
    row: int
    column: int
    stride: int

    @property
    def xy(self):
        return self.column * self.stride, self.row * self.stride


def cells_of(size, strides):
    return [
        Cell(level, row, column, stride)
        for level, stride in enumerate(strides)
        for row, column in product(*(range(math.ceil(side / stride)) for side in size))
    ]


def at(maps, kind, image, cell):
    return [channel[cell.row][cell.column] for channel in maps[kind][cell.level][image]]


def box_at(maps, kind, image, cell):
    top, left, bottom, right = (cell.stride * each for each in at(maps, kind, image, cell)[:4])
    x, y = cell.xy
    return x + left, y + top, x + right, y + bottom


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def centre(box):
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def area(box):
    return (box[2] - box[0]) * (box[3] - box[1])


def iou_and_giou(a, b, extra=0.0):
    """``extra`` lengthens every side, as in the old convention for pixels."""
    (aw, ah), (bw, bh) = ((box[2] - box[0] + extra, box[3] - box[1] + extra) for box in (a, b))
    inner = [max(0, min(a[i + 2], b[i + 2]) - max(a[i], b[i]) + extra) for i in (0, 1)]
    outer = [max(a[i + 2], b[i + 2]) - min(a[i], b[i]) + extra for i in (0, 1)]
    union = max(aw * ah + bw * bh - math.prod(inner), 1e-6)
    iou = math.prod(inner) / union
    return iou, iou - 1 + union / math.prod(outer)


def nearest_owners(cells, boxes):
    strides, claims = sorted({cell.stride for cell in cells}), {}
    for index, box in enumerate(boxes):
        stride = max([s for s in strides if 4 * s <= math.sqrt(area(box))] or strides[:1])
        (x, y), width, height = centre(box), box[2] - box[0], box[3] - box[1]
        distance, cell = min(
            (math.hypot((cell.xy[0] - x) / width, (cell.xy[1] - y) / height), cell)
            for cell in cells
            if cell.stride == stride
        )
        claims[cell] = min(claims.get(cell, (math.inf,)), (distance, index))
    return {cell: index for cell, (_, index) in claims.items()}


def atss_owners(anchors, boxes):
    claims = {}
    for index, box in enumerate(boxes):
        by_distance = sorted(anchors, key=lambda c: math.dist(centre(anchors[c]), centre(box)))
        levels = {cell.level for cell in anchors}
        near = [cell for each in levels for cell in [c for c in by_distance if c.level == each][:9]]
        ious = [iou_and_giou(anchors[cell], box)[0] for cell in near]
        for cell, iou in zip(near, ious, strict=True):
            x, y = centre(anchors[cell])
            is_within = min(x - box[0], y - box[1], box[2] - x, box[3] - y) > 0.01
            if is_within and iou >= statistics.mean(ious) + statistics.stdev(ious):
                claims[cell] = max(claims.get(cell, (-1,)), (iou, index))
    return {cell: index for cell, (_, index) in claims.items()}


def radius_of(box):
    """By bisection: how far corners may move in, out or along while the IoU stays 0.7."""
    low, high = 0, min(box[2] - box[0], box[3] - box[1]) / 2
    for _ in range(50):
        r = (low + high) / 2
        moves = [(r, r, -r, -r), (-r, -r, r, r), (r, r, r, r)]
        moved = [[a + b for a, b in zip(box, move, strict=True)] for move in moves]
        low, high = (r, high) if min(iou_and_giou(box, m)[0] for m in moved) > 0.7 else (low, r)
    return low


def corner_targets(cells, boxes, kind):
    heat, offsets = dict.fromkeys(cells, 0.0), {}
    for box in boxes:
        corner, radius = box[2 * kind : 2 * kind + 2], radius_of(box)
        for cell in cells:
            if (distance := math.dist(cell.xy, corner)) < radius:
                sigma = (2 * radius + 1) / 6
                heat[cell] = max(heat[cell], math.exp(-(distance**2) / (2 * sigma**2)))
        for level in {cell.level for cell in cells}:
            _, cell = min((math.dist(c.xy, corner), c) for c in cells if c.level == level)
            heat[cell] = 1
            offsets[cell] = [(a - b) / cell.stride for a, b in zip(corner, cell.xy, strict=True)]
    return heat, offsets


def smooth_l1(error, beta=1 / 9):
    return error**2 / (2 * beta) if abs(error) < beta else abs(error) - beta / 2


def semantic_loss(maps, images, strides):
    positives, negatives = [], []
    for image, (size, boxes, labels) in enumerate(images):
        painted = {}
        for box, label in sorted(zip(boxes, labels, strict=True), key=lambda b: -area(b[0])):
            left, top, right, bottom = (int(each / strides[0]) for each in box)
            for row, column in product(range(top, bottom + 1), range(left, right + 1)):
                if row * strides[0] < size[0] and column * strides[0] < size[1]:
                    painted[label, row, column] = 1 / area(box)
        finest = maps[SEMANTIC][0][image][0]
        for level in maps[SEMANTIC]:
            for label, rows in enumerate(level[image]):
                for row, column in product(range(len(rows)), range(len(rows[0]))):
                    source = row * len(finest) // len(rows), column * len(finest[0]) // len(rows[0])
                    p = sigmoid(rows[row][column])
                    if weight := painted.get((label, *source)):
                        positives.append((weight, -0.25 * (1 - p) ** 2 * math.log(p)))
                    else:
                        negatives.append(-0.75 * p**2 * math.log(1 - p))
    total = sum(weight for weight, _ in positives)
    mean = sum(weight * loss / total for weight, loss in positives)
    return mean + sum(negatives) / max(len(positives), 1)


def losses(maps, images, strides):
    """``images`` holds each one's padded size, boxes and labels."""
    sums = dict.fromkeys(["cls", INIT, REFINE, *product(["heat", "offset"], (0, 1))], 0.0)
    counts = dict.fromkeys([INIT, REFINE, "corner0", "corner1"], 0)
    for image, (size, boxes, labels) in enumerate(images):
        cells = cells_of(size, strides)
        anchors = {cell: box_at(maps, INIT, image, cell) for cell in cells}
        owners = {INIT: nearest_owners(cells, boxes), REFINE: atss_owners(anchors, boxes)}
        for stage, owned in owners.items():
            counts[stage] += max(len(owned), 1)
            for cell, index in owned.items():
                box = box_at(maps, stage, image, cell)
                sums[stage] += 1 - iou_and_giou(box, boxes[index], extra=4 * cell.stride)[1]
        for cell in cells:
            index = owners[REFINE].get(cell)
            for label, logit in enumerate(at(maps, CLS, image, cell)):
                p, quality = sigmoid(logit), 0
                if index is not None and label == labels[index]:
                    quality = iou_and_giou(box_at(maps, REFINE, image, cell), boxes[index])[0]
                entropy = -quality * math.log(p) - (1 - quality) * math.log(1 - p)
                sums["cls"] += (quality - p) ** 2 * entropy
        for kind in (0, 1):
            heat, offsets = corner_targets(cells, boxes, kind)
            counts[f"corner{kind}"] += max(len(offsets), 1)
            for cell in cells:
                p = sigmoid(at(maps, CORNER_SCORE, image, cell)[kind])
                if cell in offsets:
                    sums["heat", kind] -= (1 - p) ** 2 * math.log(p)
                    given = at(maps, CORNER_OFFSET, image, cell)[2 * kind :]
                    sums["offset", kind] += sum(
                        smooth_l1(given[i] - offsets[cell][i]) for i in (0, 1)
                    )
                else:
                    sums["heat", kind] -= (1 - heat[cell]) ** 4 * p**2 * math.log(1 - p)

    def over_corners(name):
        return statistics.mean(sums[name, kind] / counts[f"corner{kind}"] for kind in (0, 1))

    return {
        "loss_cls": sums["cls"] / counts[REFINE],
        "loss_pts_init": sums[INIT] / counts[INIT],
        "loss_pts_refine": 2 * sums[REFINE] / counts[REFINE],
        "loss_heatmap": 0.25 * over_corners("heat"),
        "loss_offset": over_corners("offset"),
        "loss_sem": 0.1 * semantic_loss(maps, images, strides),
    }


def candidates(maps, image, padded, size, strides, per_level, threshold):
    """Rows of box, score and label, before suppression."""

    def clipped(x, y):
        return min(max(x, 0), size[1]), min(max(y, 0), size[0])

    def snapped(x, y, kind, level):
        stride, grid = strides[level], maps[CORNER_SCORE][level][image][kind]
        top, left = min(int(y / stride), len(grid) - 2), min(int(x / stride), len(grid[0]) - 2)
        around = [Cell(level, top + i, left + j, stride) for i, j in product((0, 1), (0, 1))]
        best = max(around, key=lambda cell: grid[cell.row][cell.column])
        dx, dy = at(maps, CORNER_OFFSET, image, best)[2 * kind : 2 * kind + 2]
        return clipped(best.xy[0] + dx * stride, best.xy[1] + dy * stride)

    found = []
    for level, source in enumerate([None, 0, 0, 1, 1]):
        cells = [cell for cell in cells_of(padded, strides) if cell.level == level]
        for cell in sorted(cells, key=lambda c: -max(at(maps, CLS, image, c)))[:per_level]:
            box = box_at(maps, REFINE, image, cell)
            corners = [clipped(*box[:2]), clipped(*box[2:])]
            if source is not None:
                corners = [snapped(*corners[kind], kind, source) for kind in (0, 1)]
            scores = enumerate(map(sigmoid, at(maps, CLS, image, cell)))
            found += [[*corners[0], *corners[1], s, label] for label, s in scores if s > threshold]
    return found
