"""Keeping a study's finished runs, so that it resumes, and several processes can share it."""

import json
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from mmswin.errors import ArgumentError
from mmswin.files import replacing

Result = dict[str, Any]


def recorded(file: Path, settings: dict[str, Any], run: Callable[[], dict[str, Any]]) -> Any:
    """What ``run`` returns, computed once. Raises ``Timeout`` while another process is on it."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{file}.lock", timeout=0):
        if not file.exists():
            start = time.process_time()
            result = {**run(), "cpu_seconds": time.process_time() - start, "settings": settings}
            with replacing(file) as partial:
                partial.write_text(json.dumps(result, indent=1))
    result = json.loads(file.read_text())
    if result["settings"] != json.loads(json.dumps(settings)):
        raise ArgumentError(f"{file} is of a run with other settings or data. Use another --out.")
    return result


def mean_and_deviation(scores: Sequence[float]) -> str:
    deviation = f" ± {statistics.stdev(scores):.1f}" if len(scores) > 1 else ""
    return f"{statistics.mean(scores):.1f}{deviation}" if scores else ""
