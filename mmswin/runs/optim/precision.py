"""Mixed precision in which only a model's layers leave float32.

Autocast around a whole detector also rounds its boxes. bfloat16 cannot tell 1000 from 1002, and
NMS, which moves each class's boxes far away from the others', then keeps the wrong ones.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.hooks import Hook
from mmengine.optim import AmpOptimWrapper, OptimWrapper
from mmengine.utils import apply_to
from torch import Tensor, nn

from mmswin.errors import ArgumentError, require_choice
from mmswin.ops.precision import at_least_float32
from mmswin.registry import OPTIM_WRAPPERS

DTYPES = ("float16", "bfloat16")
# Parts that turn maps into maps. A detector's heads also compute boxes, even in `forward`.
_WHOLE_PARTS = ("backbone", "neck", "decode_head", "auxiliary_head")
_LAYERS = (
    *(nn.Linear, nn.MultiheadAttention, nn.Conv1d, nn.Conv2d, nn.Conv3d),
    *(nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
)


def usable_dtype(name: str = "auto", device: str | None = None) -> str:
    """``name``, if this device has it. ``'auto'`` is float16 on a GPU and bfloat16 on a CPU."""
    require_choice("--amp", name, ("auto", *DTYPES))
    device = device or get_device()
    if name == "auto":
        name = "bfloat16" if device == "cpu" else "float16"
    if (name, device) == ("bfloat16", "cuda") and not _gpu_has_bfloat16():
        raise ArgumentError(
            f"{torch.cuda.get_device_name()} has no bfloat16 units. Use --amp float16."
        )
    if (name, device) == ("float16", "cpu") and not hasattr(torch.amp, "GradScaler"):
        raise ArgumentError("float16 on a CPU needs torch 2.3 or later. Use --amp bfloat16.")
    if device not in ("cpu", "cuda"):
        raise ArgumentError(f"--amp is for CUDA and the CPU, not for {device}. Leave it out.")
    return name


def _gpu_has_bfloat16() -> bool:
    """Not ``is_bf16_supported``, which counts emulation: slow, and without fused attention."""
    return bool(torch.version.hip) or torch.cuda.get_device_capability()[0] >= 8


class HalfLayers:
    """Inside ``with``, a model's layers compute in half precision, and return float32."""

    def __init__(self, model: nn.Module, dtype: str) -> None:
        half = getattr(torch, dtype)
        device = "cpu" if all(each.is_cpu for each in model.parameters()) else get_device()
        parts = dict.fromkeys(_layers(model), half)
        # mmcv's compiled operators have no bfloat16, and take coordinates.
        parts |= {m: None for m in model.modules() if type(m).__module__.startswith("mmcv.ops.")}
        self._own = {module: vars(module).get("forward") for module in parts}
        # Not hooks: mmseg calls a head's forward directly.
        self._cast = {m: partial(_run_in, device, each, m.forward) for m, each in parts.items()}

    def __enter__(self) -> None:
        for module, forward in self._cast.items():
            vars(module)["forward"] = forward

    def __exit__(self, *_: object) -> None:
        for module, forward in self._own.items():
            if forward is None:
                vars(module).pop("forward", None)
            else:
                vars(module)["forward"] = forward


def _layers(model: nn.Module) -> Iterator[nn.Module]:
    for name, child in model.named_children():
        is_conv_with_norm = any(kind.__name__ == "ConvModule" for kind in type(child).__mro__)
        is_whole_part = name in _WHOLE_PARTS and not isinstance(child, nn.ModuleList)
        if is_whole_part or is_conv_with_norm or isinstance(child, _LAYERS):
            yield child
        else:
            yield from _layers(child)


def _run_in(
    device: str, half: torch.dtype | None, forward: Callable[..., Any], *args: Any, **named: Any
) -> Any:
    if half is None:
        args, named = _widened(args), _widened(named)
    with torch.autocast(device, half, enabled=half is not None):
        return _widened(forward(*args, **named))


def _widened(value: Any) -> Any:
    return apply_to(value, lambda x: torch.is_tensor(x) and x.is_floating_point(), at_least_float32)


@OPTIM_WRAPPERS.register_module()
class MixedPrecisionOptimWrapper(AmpOptimWrapper):
    """``AmpOptimWrapper`` on ``HalfLayers``, also for a CPU. Only float16 scales its loss."""

    def __init__(
        self,
        dtype: str | None = None,
        loss_scale: str | float | dict[str, Any] = "dynamic",
        **settings: Any,
    ) -> None:
        OptimWrapper.__init__(self, **settings)  # AmpOptimWrapper's own refuses a CPU
        self.dtype = usable_dtype(dtype or "auto")
        self._scale_update_param = None
        if isinstance(loss_scale, int | float):
            self._scale_update_param = float(loss_scale)
            loss_scale = {"init_scale": float(loss_scale)}
        elif not isinstance(loss_scale, dict):
            require_choice("optim_wrapper.loss_scale", loss_scale, ["dynamic"])
            loss_scale = {}
        scaler: Any = torch.cuda.amp.GradScaler
        if hasattr(torch.amp, "GradScaler"):
            scaler = partial(torch.amp.GradScaler, get_device())
        self.loss_scaler = scaler(**{"enabled": self.dtype == "float16", **loss_scale})
        self._half_layers: dict[nn.Module, HalfLayers] = {}
        self._until_backward = ExitStack()

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        self._until_backward.close()
        if model not in self._half_layers:
            self._half_layers[model] = HalfLayers(model, self.dtype)
        with ExitStack() as stack, OptimWrapper.optim_context(self, model):
            stack.enter_context(self._half_layers[model])
            yield
            self._until_backward = stack.pop_all()  # with_cp runs layers again in backward

    def backward(self, loss: Tensor, **options: Any) -> None:
        with self._until_backward:
            super().backward(loss, **options)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not state_dict.get("loss_scaler"):  # a bfloat16 run's is empty
            state_dict.pop("loss_scaler", None)
        super().load_state_dict(state_dict)


class HalfPrecisionTestHook(Hook):
    def __init__(self, dtype: str) -> None:
        self._dtype, self._stack = usable_dtype(dtype), ExitStack()

    def before_test(self, runner: Any) -> None:
        self._stack.enter_context(HalfLayers(runner.model, self._dtype))

    def after_test(self, runner: Any) -> None:
        self._stack.close()


def use_mixed_precision(optim_wrapper: dict[str, Any], dtype: str | None) -> None:
    """Change a config's ``optim_wrapper`` as ``--amp`` asks.

    Without the flag too, if it would run the whole model in bfloat16.
    """
    ours = f"mmswin.{MixedPrecisionOptimWrapper.__name__}"
    kind = optim_wrapper.get("type", "OptimWrapper")
    kind, own_dtype = getattr(kind, "__name__", kind), optim_wrapper.get("dtype")
    if dtype is None and (kind, own_dtype) != ("AmpOptimWrapper", "bfloat16"):
        return
    if kind not in ("OptimWrapper", "AmpOptimWrapper", ours) or "optimizer" not in optim_wrapper:
        raise ArgumentError(
            "--amp needs one optimiser in a plain OptimWrapper, and this config's optim_wrapper is "
            "another kind. Leave the flag out."
        )
    chosen = own_dtype if dtype in (None, "auto") else dtype
    optim_wrapper.update(type=ours, dtype=usable_dtype(chosen or "auto"))
