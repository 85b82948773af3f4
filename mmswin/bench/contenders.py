"""Who is measured, and in which parts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import nn

from mmswin.acceleration import accelerate
from mmswin.bench import peers, runtimes, whole
from mmswin.bench.job import Job
from mmswin.bench.plan import Part, Plan
from mmswin.checkpoint.formats import TIMM, TORCHVISION
from mmswin.checkpoint.formats.table import Layout
from mmswin.errors import require_choice
from mmswin.ops import BACKEND_CHOICES, backend_refusals
from mmswin.ops.backends import AUTO_ORDER

OURS = "mmswin"
FLOOR = "floor"
EXPORTED = ("onnxruntime", "openvino")
# These run the toolbox's own model, for inference.
RUNTIMES = (*EXPORTED, "compile")


@dataclass(frozen=True)
class Contender:
    label: str
    build: Callable[[Job], nn.Module]
    packages: tuple[str, ...] = ()
    is_swin: bool = True  # and so must agree with the reference
    layout: Layout | None = None  # of its parameters, where it is not ours
    # The arguments that give our Swin this library's rules for padding and small maps.
    rules: Mapping[str, Any] = field(default_factory=dict)


def our_swin(backend: str, job: Job, **rules: Any) -> nn.Module:
    model = whole.around(peers.load_weights(job.swin(attn_backend=backend, **rules), job), job)
    # Any other back end stands for an installation without the native kernels.
    return accelerate(model, enabled=backend in ("auto", "cpu"))


def _builtin(job: Job, toolbox: str | None = None) -> nn.Module:
    return whole.around(peers.toolbox_swin(toolbox or job.workload.toolbox, job), job)


def _exported(label: str, session: Callable[..., runtimes.Session], *packages: str) -> Contender:
    return Contender(f"in {label}", partial(runtimes.Exported, session, _builtin), packages)


def _library(name: str, build: Callable[[Job], nn.Module], layout: Layout) -> Contender:
    rules = {"small_map": layout.classifier_small_map, "pad_after_shift": layout.pad_after_shift}
    return Contender(name, build, (name,), layout=layout, rules=rules)


def _convnet(label: str, blocks: list[int], **options: int) -> Contender:
    return Contender(
        label, lambda _: peers.ResNetPyramid(blocks, **options), ("torchvision",), is_swin=False
    )


CONTENDERS = {
    OURS: Contender(OURS, partial(our_swin, "auto")),
    **{
        f"{OURS}-{backend}": Contender(f"{OURS}, {backend}", partial(our_swin, backend))
        for backend in BACKEND_CHOICES
        if backend != "auto"
    },
    **{
        name: Contender(name, partial(_builtin, toolbox=name), (name,))
        for name in ("mmdet", "mmseg")
    },
    "timm": _library("timm", peers.timm_swin, TIMM),
    "torchvision": _library("torchvision", peers.torchvision_swin, TORCHVISION),
    "onnxruntime": _exported("ONNX Runtime", runtimes.onnx_runtime, "onnxruntime", "onnx"),
    "openvino": _exported("OpenVINO", runtimes.openvino, "openvino", "onnx"),
    "compile": Contender("under torch.compile", lambda job: runtimes.compiled(_builtin(job))),
    "resnet50": _convnet("ResNet-50", [3, 4, 6, 3]),
    "resnext101": _convnet("ResNeXt-101 32x4d", [3, 4, 23, 3], groups=32, width_per_group=4),
}


def check_names(plan: Plan) -> None:
    for name in plan.contenders or ():
        require_choice("--contenders", name, [*CONTENDERS, FLOOR])


def default_backend(device: str) -> str:
    """The back end that ``attn_backend='auto'`` picks for Swin."""
    refusals = backend_refusals(device)
    return next((name for name in AUTO_ORDER if refusals[name] is None), "reference")


def backend_of(name: str) -> str:
    """The ``attn_backend`` of one of our contenders."""
    return name.partition("-")[2] or "auto"


def label(name: str, device: str, toolbox: str = "mmdet") -> str:
    if name in RUNTIMES:
        return f"{toolbox} {CONTENDERS[name].label}"
    return (
        f"{OURS}, default ({default_backend(device)})" if name == OURS else CONTENDERS[name].label
    )


def packages(name: str, part: Part) -> tuple[str, ...]:
    if name == FLOOR:
        return ()
    return (*CONTENDERS[name].packages, *([part.workload.toolbox] if name in RUNTIMES else []))


def taking_part(plan: Plan, part: Part) -> list[str]:
    """The names that ``part`` measures under ``plan``, whether or not they can run here."""
    if part.methods:
        # Only some methods have a native kernel, so stock operators alone compare like with like.
        eligible = [f"{OURS}-sdpa", OURS]
        usual = eligible if default_backend(plan.device) == "cpu" else eligible[:1]
    elif part.toolbox:
        theirs = [part.toolbox, *(() if part.workload.training else RUNTIMES)]
        eligible = [*(name for name in CONTENDERS if name.startswith(OURS)), *theirs]
        usual = [OURS, *theirs]
    elif part.growth:
        eligible, usual = [name for name in CONTENDERS if name not in RUNTIMES], [OURS]
    else:
        eligible = [*CONTENDERS, FLOOR]
        if part.workload.training:
            eligible = [name for name in eligible if name not in RUNTIMES]
        if part.workload.is_multiscale:  # both are set up for one size
            eligible = [name for name in eligible if name not in ("timm", FLOOR)]
        # Two of these repeat another row, nobody would run the graph back end eagerly, and
        # compiling takes minutes.
        left_out = ("mmseg", f"{OURS}-{default_backend(plan.device)}", f"{OURS}-graph", "compile")
        usual = [name for name in eligible if name not in left_out]
    return usual if plan.contenders is None else [n for n in eligible if n in plan.contenders]


def refusal(name: str, plan: Plan) -> str | None:
    """Why a contender cannot run under ``plan``, even with its packages installed."""
    if name in EXPORTED and (plan.device, plan.dtype) != ("cpu", "float32"):
        return "it is measured in float32 on the CPU only"
    if name.startswith(f"{OURS}-"):
        return backend_refusals(plan.device)[backend_of(name)]
    return None


def build(name: str, job: Job) -> nn.Module:
    """A contender's model, on the device and in the workload's mode."""
    return ready(CONTENDERS[name].build(job), job)


def ready(model: nn.Module, job: Job) -> nn.Module:
    model.to(job.plan.device).train(job.workload.training)  # mmdet's train() returns None
    return model
