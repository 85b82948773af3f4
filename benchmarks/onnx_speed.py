"""Time Swin-T's export, one file for every size, against mmdet's, exported for each size.

python benchmarks/onnx_speed.py
"""

import statistics
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from speedups import speedup

import mmswin.compat
from mmswin.bench.timing import time_in_turns
from mmswin.export import export_onnx

# Batch, height and width, and how many calls of each file take turns.
WORKLOADS = {(1, 224, 224): 30, (8, 224, 224): 7, (1, 512, 512): 9, (1, 800, 1216): 5}
WARM_UP = 2  # ONNX Runtime plans its memory in the second call


def main() -> None:
    mmswin.compat.activate()
    from mmdet.models.backbones import SwinTransformer

    model, builtin = mmswin.SwinTransformer(arch="tiny"), SwinTransformer()
    builtin.load_state_dict(builtin.state_dict() | model.state_dict())
    print(f"float32, {torch.get_num_threads()} threads, ONNX Runtime {onnxruntime.__version__}\n")
    print("| Input | mmdet's, fixed size | mmswin's, any size | Speed | Difference |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        ours = _session(export_onnx(model, Path(folder, "mmswin.onnx")).path)
        for (batch, height, width), repeats in WORKLOADS.items():
            image = torch.randn(batch, 3, height, width)
            theirs = _session(_export_fixed(builtin, image, Path(folder, "mmdet.onnx")))
            print(f"| {batch}x{height}x{width} | {_compare(theirs, ours, image, repeats)} |")


def _export_fixed(model: torch.nn.Module, image: torch.Tensor, path: Path) -> Path:
    exporter: dict[str, Any] = {"dynamo": False} if torch.__version__ >= "2.5" else {}
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the trace holds for one size only
        torch.onnx.export(
            model, (image,), str(path), input_names=["image"], opset_version=17, **exporter
        )
    return path


def _session(path: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3
    # Or the idle session's threads would take the cores from the other's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])


def _compare(theirs: Any, ours: Any, image: torch.Tensor, repeats: int) -> str:
    feed = {"image": image.numpy()}
    calls = [partial(session.run, None, feed) for session in (theirs, ours)]
    seconds = time_in_turns(calls, warm_up=WARM_UP, min_rounds=repeats)
    difference = max(abs(a - b).max() for a, b in zip(*(call() for call in calls), strict=True))
    times = [f"{1000 * statistics.median(each):.0f} ms" for each in seconds]
    return " | ".join([*times, speedup(*seconds), f"{difference:.0e}"])


if __name__ == "__main__":
    main()
