"""Measuring memory: the peak above a starting point, and what autograd keeps."""

import ctypes
import gc
import re
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn


def watch_peak(device: str) -> Callable[[], int | None]:
    """Start watching. The result tells the most bytes in use since, beyond those in use now.

    On the CPU it asks Linux for the resident memory, so that it sees native kernels' scratch space
    and ONNX Runtime's arena as well as tensors. Elsewhere it tells None.
    """
    gc.collect()
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats(device)
        allocated = torch.cuda.memory_allocated(device)
        return lambda: torch.cuda.max_memory_allocated(device) - allocated
    try:
        # Memory that is free but still resident would be used again unseen.
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        start = _resident("VmRSS")
    except (OSError, AttributeError, TypeError, KeyError):
        return lambda: None
    return lambda: max(_resident("VmHWM") - start, 0)


def _resident(field: str) -> int:
    """A field of the process's status in bytes, less the libraries' code that is paged in."""
    status = dict(re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text()))
    return (int(status[field]) - int(status["RssFile"])) * 1024


class SavedTensors(torch.autograd.graph.saved_tensors_hooks):
    """Within it, counts the bytes that are saved for backward: each storage once, no weights."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__(self._note, lambda tensor: tensor)
        self._weights = {weight.untyped_storage().data_ptr() for weight in model.parameters()}
        self._sizes: dict[int, int] = {}

    @property
    def bytes(self) -> int:
        return sum(self._sizes.values())

    def _note(self, tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._weights:
            self._sizes[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()
