"""The toolbox's own model in ONNX Runtime, in OpenVINO and under torch.compile."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mmswin.bench.job import Job
from mmswin.bench.whole import WholeModel
from mmswin.export import recording
from mmswin.export.graphs import Graph, Segmentor

# Runs a file on an image.
Session = Callable[[Any], Sequence[Any]]
_COMPILED_PARTS = ("backbone", "neck", "rpn_head", "decode_head", "bbox_head", "mask_head")


class Exported(nn.Module):
    """A model traced at the workload's size, and run by a session on its file."""

    def __init__(
        self, open_session: Callable[[Path], Session], build: Callable[[Job], nn.Module], job: Job
    ) -> None:
        super().__init__()
        # The agreement check comes first and exports it, so the timed processes only load it.
        path = job.file("model.onnx")
        if not path.exists():
            _export(build(job), job, path)
        self.session = open_session(path)
        is_detector = job.workload.config and job.workload.toolbox == "mmdet"
        self.compared = slice(1, 2) if is_detector else slice(None)  # the scores

    def forward(self, x: Tensor) -> list[Tensor]:
        return [torch.from_numpy(out) for out in self.session(x.numpy())[self.compared]]


def _export(model: Any, job: Job, path: Path) -> None:
    if not isinstance(model, WholeModel):
        graph = Graph(model)
    elif job.workload.toolbox == "mmseg":
        graph = Segmentor(model.model)
    else:
        graph = import_module("mmswin.export.detection.graph").Detector(model.model)
    with torch.no_grad():
        proto = recording.record(graph.eval(), job.image(), (), {})
    path.write_bytes(proto.SerializeToString())


def onnx_runtime(path: Path) -> Session:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    return lambda image: session.run(None, {recording.INPUT: image})


def openvino(path: Path) -> Session:
    options = {
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "INFERENCE_PRECISION_HINT": "f32",  # or it takes bfloat16 where the processor has it
        "PERFORMANCE_HINT": "LATENCY",
    }
    switch_off_openvino_telemetry()
    model = import_module("openvino").Core().compile_model(str(path), "CPU", options)
    return lambda image: model(image, share_outputs=True).to_tuple()


def switch_off_openvino_telemetry() -> None:
    """Merely importing it sends a usage report, unless its telemetry package cannot be imported."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


def compiled(model: nn.Module) -> nn.Module:
    """Of a whole model only the networks: choosing boxes would break the graph at every step."""
    parts: list[Any] = [model] if not isinstance(model, WholeModel) else []
    for name, part in model.named_modules():
        if name.rpartition(".")[2] in _COMPILED_PARTS:
            parts += part if isinstance(part, nn.ModuleList) else [part]
    for part in parts:
        part.forward = torch.compile(part.forward, dynamic=False)  # mmseg calls forward directly
    return model
