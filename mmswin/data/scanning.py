"""Opening many files, of which some may be bad."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from rich.console import Console
from rich.progress import track

from mmswin.data.findings import Fault, Findings
from mmswin.data.images import Header, UnreadableError, own_pixel_limit

Result = TypeVar("Result")
_FILES_PER_TASK = 64
_HUGE = 2**26  # pixels, from which on one image is held at a time


def scan(
    root: Path,
    files: Iterable[str],
    read: Callable[[str], Result],
    findings: Findings,
    *,
    threads: int = 1,
) -> dict[str, Result]:
    """``read`` of each file's full path. Files that cannot be read are reported and left out."""

    def attempt(batch: list[str]) -> list[tuple[str, Result | None, str]]:
        outcomes: list[tuple[str, Result | None, str]] = []
        for file in batch:
            try:
                outcomes.append((file, read(os.path.join(root, file)), ""))
            except UnreadableError as error:
                outcomes.append((file, None, error.reason))
        return outcomes

    names = list(dict.fromkeys(files))
    batches = [names[at : at + _FILES_PER_TASK] for at in range(0, len(names), _FILES_PER_TASK)]
    results = {}
    with own_pixel_limit():
        pool = ThreadPoolExecutor(threads)
        try:
            for outcomes in _with_progress(pool.map(attempt, batches), len(batches)):
                for file, result, reason in outcomes:
                    if result is None:
                        findings.add(Fault.UNREADABLE, file, reason)
                    else:
                        results[file] = result
        finally:
            pool.shutdown(cancel_futures=True)
    return results


def decoding_threads() -> int:
    """Decoders release the interpreter's lock. Reading headers does not, and gains nothing."""
    return min(8, os.cpu_count() or 1)


def threads_for(headers: Iterable[Header]) -> int:
    is_huge = any(header.width * header.height > _HUGE for header in headers)
    return 1 if is_huge else decoding_threads()


def _with_progress(results: Iterator[Result], total: int) -> Iterable[Result]:
    console = Console(stderr=True)
    if total < 16 or not console.is_terminal:
        return results
    return track(results, "Reading files", total, console=console, transient=True)
