"""`Model.predict` against the toolbox's own call, and memory over 2,000 files and frames.

    python benchmarks/predict.py MODEL IMAGE [speed | memory]

Speed: the two take turns on the same module, and the ratio is the median over the pairs. Memory
needs Linux.
"""

import copy
import io
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import mmswin
from mmswin.config import parts
from mmswin.inference.video import write_video
from mmswin.runs.trained import TrainedModel, load_trained

SECONDS, LEAST_PAIRS = 20, 9
COUNT, SETTLED = 2000, 200


def toolbox_call(trained: TrainedModel) -> Callable[[str], Any]:
    module = trained.module
    module.cfg = copy.deepcopy(trained.cfg)
    pipeline = module.cfg.test_pipeline = parts.test_pipeline(module.cfg)
    pipeline[:] = [step for step in pipeline if "Annotations" not in step["type"]]
    pipeline[0] = {"type": "LoadImageFromFile"}
    if trained.task == "detection":
        from mmdet.apis import inference_detector

        return lambda image: inference_detector(module, image)
    if trained.task == "segmentation":
        from mmseg.apis import inference_model

        return lambda image: inference_model(module, image)
    from mmpretrain import ImageClassificationInferencer

    module._config = module.cfg
    inferencer = ImageClassificationInferencer(module)
    inferencer.show_progress = False
    return inferencer


def speed(trained: TrainedModel, image: str) -> None:
    model, theirs = mmswin.Model(trained), toolbox_call(trained)

    def ours(image: str) -> Any:
        result = model.predict(image)
        return result.masks, result.label_map  # which are built on first use

    def seconds(call: Callable[[str], Any]) -> float:
        started = time.perf_counter()
        call(image)
        return time.perf_counter() - started

    pairs: list[tuple[float, float]] = []
    seconds(ours), seconds(theirs)
    while len(pairs) < LEAST_PAIRS or sum(map(sum, pairs)) < SECONDS:
        order = 1 if len(pairs) % 2 else -1
        first, second = [seconds(call) for call in (ours, theirs)[::order]][::order]
        pairs.append((first, second))
    low, ratio, high = statistics.quantiles([one / other for one, other in pairs])
    usual = 1000 * statistics.median(other for _, other in pairs)
    print(f"{ratio:.2f}x ({low:.2f}-{high:.2f}) the toolbox's {usual:.0f} ms, {len(pairs)} pairs")


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


class Watch(io.StringIO):
    """Notes the memory at each line that `save_predictions` prints."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: list[float] = []

    def flush(self) -> None:
        self.sizes.append(resident_megabytes())


def memory(trained: TrainedModel, image: str) -> None:
    model, pixels = mmswin.Model(trained), np.array(Image.open(image).convert("RGB"))

    def moving() -> Iterator[np.ndarray]:
        return (np.roll(pixels, shift, axis=1) for shift in range(COUNT))

    with tempfile.TemporaryDirectory() as name:
        folder, video = Path(name, "images"), Path(name, "clip.mp4")
        folder.mkdir()
        for index, frame in enumerate(moving()):
            Image.fromarray(frame).save(folder / f"{index}.jpg")
        write_video(video, moving(), 25)
        with redirect_stdout(Watch()) as watch:
            model.save_predictions(folder, Path(name, "out"))
        frames = [resident_megabytes() for _ in model.stream(video)]
    for title, sizes in (("files, saved", watch.sizes), ("frames", frames)):
        early, late = max(sizes[:SETTLED]), max(sizes[:COUNT])
        print(f"{title}: at most {early:.0f} MB by {SETTLED}, and {late:.0f} MB by {COUNT:,}")


if __name__ == "__main__":
    mmswin.compat.activate()
    loaded = load_trained(sys.argv[1])
    for measure in (speed, memory):
        if sys.argv[3:] in ([], [measure.__name__]):
            measure(loaded, sys.argv[2])
