"""The demo: both model families, from generated data to metrics and pictures."""

import io
import shlex
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mmswin.config import toolboxes
from mmswin.config.text import saved_path
from mmswin.files import make_folder
from mmswin.model import train
from mmswin.runs.config import load_config
from mmswin.runs.hooks.signals import Interrupted

_TRAINING_SCENES, _HELD_OUT_SCENES, _PICTURES = 600, 60, 4


class _Part(NamedTuple):
    title: str
    config: str
    folder: str
    metrics: dict[str, str]  # how to print each, by the evaluator's name for it


_PARTS = (
    _Part(
        "Cascade Mask R-CNN",
        "cascade-mask-rcnn_swin-micro_fpn_shapes",
        "detection",
        {"coco/bbox_mAP_50": "box AP50 {:.2f}", "coco/segm_mAP_50": "mask AP50 {:.2f}"},
    ),
    _Part(
        "UperNet",
        "upernet_swin-micro_shapes",
        "segmentation",
        {"mIoU": "mIoU {:.1f}%", "aAcc": "pixel accuracy {:.1f}%"},
    ),
)


def run_demo(work_dir: Path, steps: int | None, say: Callable[[str], None]) -> None:
    for toolbox in ("mmdet", "mmseg"):
        toolboxes.require(toolbox)
    # These need the packages that come with the toolboxes.
    from mmswin.cli import scenes

    started = time.monotonic()
    data = work_dir / "scenes"
    make_folder(data, "--work-dir")
    say(f"Drawing {_TRAINING_SCENES} training and {_HELD_OUT_SCENES} held-out scenes in {data}")
    scenes.write_scenes(data, "train", _TRAINING_SCENES, seed=0)
    scenes.write_scenes(data, "val", _HELD_OUT_SCENES, seed=1)
    samples = sorted(data.glob("images/val/*.png"))[:_PICTURES]

    results, pictures = [], []
    for part in _PARTS:
        say(f"Training a small {part.title} from scratch")
        options: dict[str, object] = {"data_root": str(data)}
        if steps:
            options["train_cfg.max_iters"] = steps
        folder = work_dir / part.folder
        saved = saved_path(load_config(part.config, options, folder))
        try:
            with redirect_stdout(io.StringIO()):  # the work folder's log has it all
                is_demo = saved.is_file()  # only an earlier demo is overwritten
                model = train(part.config, work_dir=folder, cfg_options=options, overwrite=is_demo)
        except Interrupted:
            resume = shlex.join(["mmswin", "train", str(saved), "--resume"])
            say(f"Stopped. `mmswin demo` starts afresh, and `{resume}` finishes this model.")
            raise
        # COCO's evaluator reports nothing for a model that finds nothing.
        scores = [form.format(model.metrics.get(key, 0.0)) for key, form in part.metrics.items()]
        results.append(f"  {part.title:<20}{', '.join(scores)}")
        found = model.stream(samples, score_thr=0.5)
        pictures.append([result.save(folder / "predictions") for result in found])

    sheet = work_dir / "predictions.png"
    rows = [np.hstack([np.array(Image.open(file)) for file in row]) for row in pictures]
    Image.fromarray(np.vstack(rows)).save(sheet)
    background = np.mean([np.array(Image.open(file)) == 0 for file in data.glob("labels/val/*")])
    again = ["mmswin", "predict", folder, samples[0]]
    say(
        "\n".join(
            ["", f"On the held-out scenes, after {time.monotonic() - started:.0f} s:", *results]
        )
    )
    say(
        f"  {'Background only':<20}mIoU {100 * background / (len(scenes.CLASSES) + 1):.1f}%, "
        f"pixel accuracy {100 * background:.1f}%"
    )
    say(f"Pictures: {sheet}\nNext, try: {shlex.join(map(str, again))}")
