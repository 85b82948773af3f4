"""Holding out validation images, the same ones on every run and machine."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from mmswin.data.dataset import Dataset, Sample
from mmswin.data.files import composed, natural_order
from mmswin.data.images import UnreadableError, read_pixels
from mmswin.data.no_data import has_data
from mmswin.data.options import SPLITS, UNSPLIT, ReadOptions, SplitBy

VAL_FRACTION = 0.2
_PROBES = 12
_PROBED_PIXELS = 2**24  # larger images take too long to decode for a guess
_ALIKE = 0.2  # by how much more neighbours must correlate than distant images


def complete_split(dataset: Dataset, options: ReadOptions) -> None:
    """Put every sample into train, val or test, and say how."""
    given = {sample.split for sample in dataset.samples}
    # A folder that has only "val", or only "test", is one pool like any other.
    pool_name = next(name for name in ("train", UNSPLIT, "val", "test") if name in given)
    pooled = {pool_name, UNSPLIT, *["val"] * options.asks_for_split()}
    pool = [sample for sample in dataset.samples if sample.split in pooled]
    for sample in pool:
        sample.split = "train"
    how = "as the folder has it (--val-fraction splits anew)"
    if not dataset.split("val"):
        how = _hold_out(dataset, pool, options)
    counts = Counter(sample.split for sample in dataset.samples)
    sizes = ", ".join(f"{counts[name]:,} {name}" for name in SPLITS if counts[name])
    dataset.findings.decide("Split", f"{sizes}; {how}")


def _hold_out(dataset: Dataset, pool: list[Sample], options: ReadOptions) -> str:
    fraction = VAL_FRACTION if options.val_fraction is None else options.val_fraction
    # By file, so that an image that is listed twice stays on one side.
    files = sorted({s.file: s for s in pool}.values(), key=lambda s: natural_order(s.file))
    if fraction == 0 or len(files) < 2:
        return "none is held out, so training does not validate (--val-fraction)"
    method, seed = options.split_by, options.split_seed or 0
    why = ""
    if method is None and options.split_seed is None and _neighbours_are_alike(dataset.root, files):
        method, why = SplitBy.ORDER.value, ", as neighbouring images are alike"

    groups: dict[str | None, list[str]] = defaultdict(list)
    if method == SplitBy.ORDER:
        for sample in reversed(files):
            groups[sample.label].append(sample.file)
        how = f"the last {fraction * 100:g}% by name are held out{why} (--val-fraction, --split-by)"
    else:
        images_with = Counter(name for sample in files for name in sample.amounts())
        for sample in sorted(files, key=lambda sample: _lot(sample.file, seed)):
            rarest = min(sample.amounts(), key=lambda name: (images_with[name], name), default=None)
            groups[rarest].append(sample.file)
        how = f"a fixed random {fraction * 100:g}% are held out (--val-fraction, --split-seed)"
    held_out = _shares([groups[name] for name in sorted(groups, key=str)], fraction)
    for sample in pool:
        if sample.file in held_out:
            sample.split = "val"
    return how


def _lot(file: str, seed: int) -> bytes:
    """By the name alone, so that the split is the same from the folder above."""
    name = composed(file).rpartition("/")[2]
    return hashlib.sha256(f"{seed}/{name}".encode(errors="surrogatepass")).digest()


def _shares(groups: list[list[str]], fraction: float) -> set[str]:
    """The start of each group. Rounding carries over, and each group keeps one for training."""
    taken: set[str] = set()
    seen = 0
    for group in groups:
        seen += len(group)
        taken.update(group[: max(0, min(round(seen * fraction) - len(taken), len(group) - 1))])
    return taken or {max(groups, key=len)[0]}


def _neighbours_are_alike(root: Path, samples: Sequence[Sample]) -> bool:
    """Slices of a volume and frames of a film are. A random split would validate on near copies."""
    count = len(samples)
    if count < 8 or any(s.header.width * s.header.height > _PROBED_PIXELS for s in samples):
        return False
    near, far = [], []
    for at in np.unique(np.linspace(0, count - 2, _PROBES).astype(int)):
        try:
            one, following, distant = (
                _thumbnail(root, samples[index % count]) for index in (at, at + 1, at + count // 2)
            )
        except UnreadableError:
            continue
        near.append(one @ following)
        far.append(one @ distant)
    return bool(near) and np.median(near) - np.median(far) > _ALIKE


def _thumbnail(root: Path, sample: Sample) -> np.ndarray:
    """Centred and of length 1, so that the product of two is their correlation."""
    band = read_pixels(root / sample.file, sample.header)[..., 0].astype(np.float32)
    small = cv2.resize(np.where(has_data(band), band, 0), (32, 32), interpolation=cv2.INTER_AREA)
    centred = small.ravel().astype(float) - small.mean()
    return centred / max(float(np.linalg.norm(centred)), 1e-12)
