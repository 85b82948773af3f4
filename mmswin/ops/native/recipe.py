"""How the kernels are built. ``setup.py`` runs this file, so it uses the standard library alone.

The same sources make one plain shared library for each instruction set. None links against torch
or Python, so a build serves every version of both.
"""

import hashlib
from pathlib import Path

SOURCE_FOLDER = Path(__file__).parent / "csrc"

_COMMON_FLAGS = (
    "-std=c++17",
    "-O2",
    "-g0",
    "-pthread",
    "-fvisibility=hidden",
    # With these the code needs nothing from the C++ runtime, whose version varies.
    "-fno-exceptions",
    "-fno-rtti",
    # Fused multiply-adds, but none of -ffast-math's liberties: NaN must propagate.
    "-ffp-contract=fast",
    "-fno-math-errno",
)
_AVX2_FLAGS = ("-mavx2", "-mfma")
_VARIANT_FLAGS = {
    "avx512": (*_AVX2_FLAGS, "-mavx512f", "-mavx512dq", "-mavx512vl", "-mtune=skylake-avx512"),
    "avx2": (*_AVX2_FLAGS, "-mtune=haswell"),
    "neon": (),  # part of every 64-bit Arm processor
    "portable": (),
}


def variants(machine: str) -> tuple[str, ...]:
    """The variants for a ``platform.machine()``, fastest first. The last runs on all of them."""
    if machine.lower() in ("x86_64", "amd64"):
        return ("avx512", "avx2", "portable")
    return ("neon",) if machine.lower() in ("aarch64", "arm64") else ("portable",)


def library_name(variant: str) -> str:
    return f"libkernels_{variant}.so"


def sources(pattern: str = "*.cpp") -> list[Path]:
    return sorted(SOURCE_FOLDER.glob(pattern))


def source_digest() -> str:
    """Tells a library that was built from these sources from one that was not."""
    digest = hashlib.sha256()
    for path in sources("*.h") + sources():
        digest.update(path.read_bytes())
    return f"sha256_{digest.hexdigest()[:16]}"


def compiler_flags(variant: str) -> list[str]:
    return [*_COMMON_FLAGS, *_VARIANT_FLAGS[variant], f"-DMMSWIN_SOURCE_DIGEST={source_digest()}"]
