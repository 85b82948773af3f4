"""Reading which backbones a comparison has, and the weights that each starts from."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from mmswin.bench.plan import parse_names
from mmswin.checkpoint.read import require_checkpoint
from mmswin.compare.presets import PRESETS, find_preset
from mmswin.compare.swap import Weights
from mmswin.errors import ArgumentError

ORIGINAL = "original"  # the config's own backbone
_MOST_SEEDS = 30  # a larger number is probably meant as a seed
_CARRIED_OVER = ("model.backbone.in_channels", "model.backbone.with_cp")


def choose_backbones(names: str, files: Sequence[str], scratch: bool) -> dict[str, Weights]:
    """Each backbone's weights, from the texts of ``--backbones`` and ``--weights``."""
    chosen: dict[str, Weights] = {
        name if name == ORIGINAL else find_preset(name).name: not scratch
        for name in parse_names(names)
    }
    if not chosen:
        raise ArgumentError(f"--backbones names nothing. The presets are {', '.join(PRESETS)}.")
    if files and scratch:
        raise ArgumentError("Give --scratch or --weights, not both.")
    for text in files:
        name, _, file = text.partition("=")
        if not file or name not in chosen or name == ORIGINAL:
            raise ArgumentError(
                f"--weights takes PRESET=SOURCE, for a preset among --backbones; got {text!r}."
            )
        require_checkpoint(file)
        # Absolute, so that a run can be continued from any folder.
        path = os.path.expanduser(file)
        chosen[name] = os.path.abspath(path) if os.path.exists(path) else file
    return chosen


def choose_seeds(text: str | None, first: int) -> list[int]:
    """``--seeds``: how many, counted on from ``first``, or else a list of them."""
    words = [word.strip() for word in ("1" if text is None else text).split(",")]
    if all(word.isdecimal() and len(word) <= 10 for word in words):
        numbers = [int(word) for word in words]
        if len(numbers) > 1 and len(set(numbers)) == len(numbers) and max(numbers) <= 2**31:
            return numbers
        if len(numbers) == 1 and 1 <= numbers[0] <= _MOST_SEEDS:
            return list(range(first, first + numbers[0]))
    raise ArgumentError(
        f"--seeds takes a count from 1 to {_MOST_SEEDS}, or different seeds such as 0,1,7; got "
        f"{text!r}."
    )


def require_shared(options: Mapping[str, Any]) -> None:
    """Refuse ``--cfg-options`` that the swap would undo."""
    for key in options:
        is_backbones = f"{key}.".startswith("model.backbone.") and key not in _CARRIED_OVER
        if is_backbones or key in ("load_from", "resume"):
            raise ArgumentError(
                f"--cfg-options {key} would be lost, since each preset brings its own backbone and "
                "weights. Use --weights or --scratch, or edit the files of --write-configs."
            )
