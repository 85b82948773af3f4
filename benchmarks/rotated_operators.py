"""The substitutes for mmcv's rotated operators at Oriented R-CNN's sizes, beside the compiled ones.

    .venv-classic/bin/python benchmarks/rotated_operators.py

`make test-classic` builds that environment. The boxes are 2,000 proposals around 100 objects in a
1024x1024 image, and the map is the pyramid's finest. Times are of one thread, at the best of three.
Memory is the peak that a call adds, its results included, and needs Linux.
"""

import sys
from collections.abc import Callable
from functools import partial

import mmcv.ops
import torch
from torch import Tensor

from mmswin.bench.memory import watch_peak
from mmswin.bench.timing import time_in_turns
from mmswin.compat import operators

WRAPPERS = [
    sys.modules[f"mmcv.ops.{name}"] for name in ("box_iou_rotated", "nms", "roi_align_rotated")
]


def cases() -> dict[str, Callable[[], Tensor]]:
    objects = torch.rand(100, 5) * torch.tensor([1024, 1024, 120, 60, 3.14])
    objects[:, 2:4] += 16
    boxes = objects.repeat(20, 1) + (torch.rand(2000, 5) - 0.5) * torch.tensor([40, 40, 20, 20, 1])
    scores, rois = torch.rand(2000), torch.cat([torch.zeros(2000, 1), boxes], 1)
    features = torch.randn(1, 256, 256, 256, requires_grad=True)
    upstream = torch.randn(512, 256, 7, 7)

    def pool(count: int, sampling: int = 2) -> Tensor:
        return mmcv.ops.RoIAlignRotated(7, 0.25, sampling, clockwise=True)(features, rois[:count])

    return {
        "IoU of 2,000 and 100 boxes": lambda: mmcv.ops.box_iou_rotated(boxes, objects),
        "NMS of 2,000 boxes": lambda: mmcv.ops.nms_rotated(boxes, scores, 0.1)[1],
        "RoIAlign of 2,000 boxes": lambda: pool(2000),
        "The same, with sampling ratio 0": lambda: pool(2000, 0),
        "RoIAlign of 512, and its gradient": lambda: torch.autograd.grad(
            pool(512), features, upstream
        )[0],
    }


def run(case: Callable[[], Tensor], extension: object) -> Tensor:
    for wrapper in WRAPPERS:
        vars(wrapper)["ext_module"] = extension
    return case()


def main() -> None:
    compiled = sys.modules["mmcv._ext"]
    if not hasattr(compiled, "__file__"):
        sys.exit("This needs compiled mmcv, which `make test-classic` installs in .venv-classic.")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print("| Call | Ms | Compiled | MB | Compiled | Largest difference |\n|-|-|-|-|-|-|")
    for name, case in cases().items():
        calls = [partial(run, case, extension) for extension in (operators, compiled)]
        results, peaks = [], []
        for call in calls:
            peak = watch_peak("cpu")
            results.append(call())
            peaks.append((peak() or 0) / 1e6)
        times = [1000 * min(each) for each in time_in_turns(calls, min_rounds=3, cpu_time=True)]
        figures = " | ".join(f"{each:.0f}" for each in (*times, *peaks))
        print(f"| {name} | {figures} | {(results[0] - results[1]).abs().max():.0e} |")


if __name__ == "__main__":
    main()
