"""The memory that converting a Swin-L adds to a process, as a multiple of the file's size.

    python benchmarks/convert_memory.py

Each conversion runs in a fresh process. Added memory is the peak resident size during it, less the
resident size after the imports, so mapped pages of the source count too. Linux only.
"""

import multiprocessing
import re
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

LIMIT = 3
SOURCES = ("microsoft.pth", "transformers.safetensors")
TARGETS = ("openmmlab.pth", "timm.safetensors", "torchvision.pth", "transformers.safetensors")


def resident_bytes(field: str) -> int:
    kilobytes = re.findall(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    return int(kilobytes[0]) * 1024


def make_sources(folder: Path) -> None:
    import torch

    from mmswin import SwinTransformer
    from mmswin.checkpoint.convert import convert

    torch.save(SwinTransformer(arch="large", out_indices=(3,)).state_dict(), folder / "large.pth")
    for name in SOURCES:
        convert(folder / "large.pth", folder / name, Path(name).stem)


def measure(source: Path, destination: Path) -> tuple[int, float]:
    from mmswin.checkpoint.convert import convert

    before, start = resident_bytes("VmRSS"), time.perf_counter()
    convert(source, destination, destination.stem)
    return resident_bytes("VmHWM") - before, time.perf_counter() - start


def in_fresh_process(function: Callable[..., Any], *arguments: Path) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> int:
    ratios = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        in_fresh_process(make_sources, folder)
        print("| From | To | File, MB | Added, MB | Ratio | Seconds |\n|-|-|-|-|-|-|")
        for source in (folder / file for file in SOURCES):
            for destination in (folder / "out" / file for file in TARGETS):
                added, seconds = in_fresh_process(measure, source, destination)
                destination.unlink()
                size = source.stat().st_size
                ratios.append(added / size)
                print(
                    f"| {source.name} | {destination.name} | {size / 1e6:.0f} | {added / 1e6:.0f} "
                    f"| {ratios[-1]:.2f} | {seconds:.1f} |"
                )
    return int(max(ratios) >= LIMIT)


if __name__ == "__main__":
    sys.exit(main())
