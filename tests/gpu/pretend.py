"""A pretend GPU, on which whole commands run with real values.

Its tensors are CPU tensors with a mark on their storage, and tell Python that they are on cuda:0.
It notes what CUDA would refuse, and each point at which the host would wait for the device.
"""

import sys
from collections import Counter
from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tests.gpu.counting import WAITING, tensors_in, unnoticed

GPU = torch.device("cuda", 0)
_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
_ACROSS_DEVICES = ("copy_", "set_", "is_same_size", "_has_compatible_shallow_copy_type")


def is_on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.layout == torch.strided and hasattr(tensor.untyped_storage(), "on_gpu")


def _mark(value):
    with torch._C.DisableTorchFunction():
        for tensor in tensors_in(value):
            tensor.untyped_storage().on_gpu = True
    return value


def _caller():
    """The innermost line outside torch's plumbing, as `module:function`."""
    frame = sys._getframe()
    while frame.f_back:
        module = frame.f_globals.get("__name__", "")
        if not module.startswith(("torch.", __name__)) or module.startswith("torch.optim"):
            break
        frame = frame.f_back
    return f"{module}:{frame.f_code.co_name}"


class Log:
    def __init__(self):
        self.faults, self.waits = Counter(), Counter()
        self.operators = []  # each name, with whether it ran on the device
        self.is_moving = self.creates_on_gpu = False


class _PythonSide(TorchFunctionMode):
    """Answers questions about devices, and carries out moves between them."""

    def __init__(self, log):
        super().__init__()
        self.log = log

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        first = args[0] if args and isinstance(args[0], torch.Tensor) else None
        starts_on_gpu = first is not None and is_on_gpu(first)
        if name == "__get__" and starts_on_gpu:
            answers = {"device": GPU, "is_cuda": True, "is_cpu": False}
            if (asked := getattr(function.__self__, "__name__", "")) in answers:
                return answers[asked]
        if name in ("__get__", "__set__", "device", "_parse_to"):
            return function(*args, **kwargs)
        if first is not None and (move := _as_move(name, args, kwargs)):
            return self._move(first, *move)
        if starts_on_gpu and (name == "tolist" or kwargs.get("force")):
            self.log.waits[_caller()] += 1
        elif starts_on_gpu and name in ("numpy", "__array__"):
            self.log.faults[f"numpy() in {_caller()}"] += 1
        if starts_on_gpu and name == "__deepcopy__":
            return _mark(function(*args, **kwargs))

        device = kwargs.get("device")
        to_gpu = any(map(is_on_gpu, tensors_in(args)))
        if device is not None:
            to_gpu = torch.device(device).type == "cuda"
            kwargs["device"] = "cpu" if to_gpu else device
        if name in ("tensor", "as_tensor", "new_tensor"):
            return self._move(function(*args, **kwargs), to_gpu, None, False)
        # A list among the indices stays on the host.
        creates = to_gpu and name not in ("__getitem__", "__setitem__")
        outer, self.log.creates_on_gpu = self.log.creates_on_gpu, creates
        try:
            result = function(*args, **kwargs)
        finally:
            self.log.creates_on_gpu = outer
        return _mark(result) if device is not None and to_gpu else result

    def _move(self, tensor, to_gpu, dtype, non_blocking):
        if is_on_gpu(tensor) == to_gpu:
            return tensor.to(dtype or tensor.dtype)
        if not (to_gpu and non_blocking):
            self.log.waits[_caller()] += 1
        self.log.is_moving = True
        try:
            moved = tensor.to(dtype or tensor.dtype, copy=True)
        finally:
            self.log.is_moving = False
        return _mark(moved) if to_gpu else moved


def _as_move(name, args, kwargs):
    """Whether to the GPU, the dtype and `non_blocking`; None unless the call names a device."""
    if name in ("cuda", "cpu"):
        return name == "cuda", None, False
    if name not in ("to", "type_as"):
        return None
    if len(args) > 1 and isinstance(other := args[1], torch.Tensor):
        return None if other.is_meta else (is_on_gpu(other), other.dtype, False)
    kwargs = {key: value for key, value in kwargs.items() if key != "copy"}
    device, dtype, non_blocking, _ = torch._C._nn._parse_to(*args[1:], **kwargs)
    if device is None or device.type == "meta":
        return None
    return device.type == "cuda", dtype, non_blocking


class _OperatorSide(TorchDispatchMode):
    """Passes the mark on to results, and applies CUDA's rules to the arguments."""

    def __init__(self, log):
        super().__init__()
        self.log = log

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            result = operator(*args, **(kwargs or {}))
            if self.log.is_moving or operator.is_view:
                return result
            name, tensors = operator.overloadpacket.__name__, tensors_in((args, kwargs))
            on_gpu = any(map(is_on_gpu, tensors)) if tensors else self.log.creates_on_gpu
            self.log.operators.append((name, on_gpu))
            if on_gpu:
                self._check(name, args, tensors)
            return _mark(result) if on_gpu and not operator._schema.is_mutable else result

    def _check(self, name, args, tensors):
        waits = name in WAITING
        if name in _INDEXING:
            indices = tensors_in(args[1])
            waits = any(each.dtype == torch.bool or not is_on_gpu(each) for each in indices)
            tensors = tensors_in([args[0], *args[2:]])  # indices may come from the host
        on_host = any(each.ndim and each.numel() and not is_on_gpu(each) for each in tensors)
        if on_host and name not in _ACROSS_DEVICES:
            self.log.faults[f"{name} mixes devices in {_caller()}"] += 1
        if waits or (on_host and name == "copy_"):
            self.log.waits[_caller()] += 1


@contextmanager
def pretend_gpu(monkeypatch, capability=(8, 0)):
    """Inside, mmengine and the toolboxes find a GPU. Yields the `Log`."""

    def is_available():  # to torch's own code it is not, or that would start the driver
        return sys._getframe(1).f_globals["__name__"].startswith(("mmdet", "mmseg", "mmswin"))

    def restore(storage, location):
        if str(location).startswith("cuda"):
            getattr(storage, "_untyped_storage", storage).on_gpu = True
        return storage

    log = Log()
    with monkeypatch.context() as patch:
        patch.setattr("mmengine.device.utils.DEVICE", "cuda")
        patch.setattr(torch.serialization, "default_restore_location", restore)
        patch.setattr(torch.cuda, "is_available", is_available)
        patch.setattr(torch.cuda, "device_count", lambda: 1)
        patch.setattr(torch.cuda, "get_device_capability", lambda device=None: capability)
        patch.setattr(torch.cuda, "get_device_name", lambda device=None: "Pretend GPU")
        with unnoticed(), _PythonSide(log), _OperatorSide(log):
            yield log
