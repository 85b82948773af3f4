"""Loading the build of the kernels that suits this processor, and saying when it cannot run."""

import ctypes
import platform
import warnings
from ctypes import c_bool, c_float, c_int64, c_void_p
from pathlib import Path

import torch
from torch import Tensor, nn

from mmswin.errors import BackendError
from mmswin.ops.native import recipe
from mmswin.ops.tracing import is_transforming, may_be_exporting

_REBUILD = (
    "with GCC or Clang installed, run `pip install .` in mmswin's source folder (or, for an "
    "editable install, `python setup.py build_ext --inplace`)"
)


class Team(ctypes.Structure):
    _fields_ = (("threads", c_int64), ("openmp", c_void_p))


AttentionShape = c_int64 * 10
PatchShape = c_int64 * 9
ConvolutionShape = c_int64 * 5
NormShape = c_int64 * 4
ResampleShape = RoiShape = c_int64 * 8
FourierShape = c_int64 * (8 + 2 * 25 + 64)

# The arguments after the team, as in csrc/kernels.h.
_INDEX, _ARRAY = (c_int64,), (c_void_p,)
_SIGNATURES = {
    "attention": (AttentionShape, c_float, *4 * _ARRAY),
    "attention_backward": (AttentionShape, c_float, *8 * _ARRAY),
    "matmul": (*3 * _INDEX, *2 * (c_void_p, c_bool), *5 * _ARRAY),
    "layer_norm": (*3 * _INDEX, c_bool, c_float, *4 * _ARRAY),
    "layer_norm_backward": (*3 * _INDEX, c_bool, c_float, *7 * _ARRAY),
    "cosine": (*3 * _INDEX, *3 * _ARRAY),
    "cosine_backward": (*3 * _INDEX, *5 * _ARRAY),
    "fourier_layers": (FourierShape, c_float, *10 * _ARRAY),
    "gelu": (*_INDEX, *2 * _ARRAY),
    "gelu_backward": (*_INDEX, *3 * _ARRAY),
    "gather_patches": (PatchShape, *2 * _INDEX, *2 * _ARRAY),
    "scatter_patches": (PatchShape, *2 * _INDEX, *2 * _ARRAY),
    "convolution": (ConvolutionShape, *2 * _ARRAY, c_bool, *3 * _ARRAY, c_bool, *_ARRAY),
    "convolution_backward": (ConvolutionShape, *3 * _ARRAY),
    "group_norm": (NormShape, *2 * _ARRAY, c_bool, *2 * _ARRAY),
    "group_norm_sums": (NormShape, *2 * _ARRAY, c_bool, *2 * _ARRAY),
    "argmax": (*2 * _INDEX, *2 * _ARRAY),
    "resample": (ResampleShape, *5 * _ARRAY),
    "roi_align": (RoiShape, c_float, *3 * _ARRAY, *_INDEX, *_ARRAY),
    "roi_align_backward": (RoiShape, c_float, *3 * _ARRAY, *_INDEX, *_ARRAY),
    "transpose": (*3 * _INDEX, *2 * _ARRAY),
}


class Library:
    """One variant of the kernels. Raises ``BackendError`` unless it matches the sources."""

    def __init__(self, variant: str, folder: Path = Path(__file__).parent) -> None:
        path = folder / recipe.library_name(variant)
        try:
            self._handle = ctypes.CDLL(str(path))
        except OSError as error:
            raise BackendError(f"its kernels do not load ({error}); {_REBUILD}") from error
        self._handle.mmswin_source_digest.restype = ctypes.c_char_p
        if self._handle.mmswin_source_digest().decode() != recipe.source_digest():
            raise BackendError(f"{path} was built from other sources; {_REBUILD}")

        self.variant = variant
        # Elsewhere torch's BLAS is as fast, or has hardware of its own, as on Apple's processors.
        self.multiplies = variant in ("avx2", "avx512")
        self.openmp = _torch_openmp()
        self.advise_huge_pages = self._handle.mmswin_advise_huge_pages
        self.advise_huge_pages.argtypes = (c_void_p, c_int64)
        self.advise_huge_pages.restype = None
        self._kernels = {name: getattr(self._handle, f"mmswin_{name}") for name in _SIGNATURES}
        for name, kernel in self._kernels.items():
            kernel.argtypes, kernel.restype = (Team, *_SIGNATURES[name]), c_bool

    def run(self, kernel: str, *arguments: object) -> None:
        """Run a kernel on torch's number of threads. ctypes releases the GIL meanwhile."""
        if not self._kernels[kernel](Team(torch.get_num_threads(), self.openmp), *arguments):
            raise MemoryError(f"mmswin's {kernel} kernel could not allocate its working memory.")


def runnable_variants() -> tuple[str, ...]:
    """Fastest first, up to the instruction set that torch uses (see ``ATEN_CPU_CAPABILITY``)."""
    variants = recipe.variants(platform.machine())
    best = torch.backends.cpu.get_cpu_capability().lower()
    return variants[variants.index(best) :] if best in variants else variants[-1:]


def _torch_openmp() -> int | None:
    """The entry point of the OpenMP runtime that torch's threads belong to."""
    if not torch.backends.openmp.is_available():
        return None
    # In the dynamic linker's order: a preloaded runtime, then the one that torch depends on.
    for scope in (None, torch._C.__file__):
        entry = getattr(ctypes.CDLL(scope), "GOMP_parallel", None)
        if entry is not None:
            return ctypes.cast(entry, c_void_p).value
    return None


def load_best(folder: Path = Path(__file__).parent) -> tuple[Library | None, str | None]:
    """The fastest library that was built and can run here, or else why there is none."""
    for variant in runnable_variants():
        if (folder / recipe.library_name(variant)).exists():
            try:
                return Library(variant, folder), None
            except BackendError as error:
                warnings.warn(f"mmswin's CPU back end is off: {error}.", stacklevel=2)
                return None, str(error)
    return None, f"its kernels were not built; {_REBUILD}"


active, why_inactive = load_best()


def refusal(*tensors: Tensor | None) -> str | None:
    """Why no native operator can take these tensors, whatever their dtype, or None if one can."""
    for tensor in tensors:
        if tensor is not None and tensor.device.type != "cpu":
            return f"it runs on the CPU, and a tensor is on {tensor.device}"
    if active is None:
        return why_inactive
    if may_be_exporting():
        return "an exported graph may hold only standard operators"
    if is_transforming():
        return "it has no rules for torch.func transforms or forward-mode differentiation"
    for tensor in tensors:
        if tensor is not None and type(tensor) not in (Tensor, nn.Parameter):
            return f"it reads plain tensors, not {type(tensor).__name__}"
        if tensor is not None and tensor.layout != torch.strided:
            return f"it reads dense tensors, not {tensor.layout}"
    return None
