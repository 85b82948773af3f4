"""The keywords of ``Model.predict``, which are the flags of ``mmswin predict``."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

from mmswin.config.adaptation.options import AdaptOptions
from mmswin.config.adaptation.turns import TTA_MODES
from mmswin.data.options import ReadOptions
from mmswin.errors import ArgumentError
from mmswin.settings import Settings


@dataclass(frozen=True)
class PredictOptions:
    """How to run a model on an image.

    Attributes:
        score_thr: Leave out detections at or below this score.
        top_k: How many classes a classifier reports.
        tile: A tile's side in the image. True tiles at the scale that the model was trained at,
            0 or False never tiles, and None tiles only where the image calls for it.
        tile_scale: Resize each tile by this; 1 is full resolution.
        tile_overlap: The least that a tile shares with the next, as a fraction of its side.
        tta: As in ``test``. True merges several scales and flips. ``'turns'`` merges the eight
            quarter turns and flips, so that the result turns exactly as the image does.
            ``'canonical'`` does that with one of the eight, which the pixels choose.
        amp: Mixed precision: True, ``'float16'`` or ``'bfloat16'``.
        bands: The bands to use, counted from 1. Default: those of the training data.
        value_range: The values of a deep image that become 0 and 255. Default: those of the
            training data, or else the image's own full scale.
    """

    score_thr: float = 0.3
    top_k: int = 5
    tile: int | bool | None = None
    tile_scale: float | None = None
    tile_overlap: float = 0.25
    tta: bool | str | None = None
    amp: str | bool | None = None
    bands: str | Sequence[int] | None = None
    value_range: str | Sequence[float] | None = None

    def __post_init__(self) -> None:
        for flag, value, low, high in (
            ("--score-thr", self.score_thr, 0, 1),
            ("--tile-overlap", self.tile_overlap, 0.05, 0.5),
            ("--tile-scale", 1 if self.tile_scale is None else self.tile_scale, 0.001, 16),
        ):
            if not (isinstance(value, Real) and low <= value <= high):
                raise ArgumentError(f"{flag} must be from {low} to {high}; got {value!r}.")
        if not (isinstance(self.top_k, Integral) and self.top_k > 0):
            raise ArgumentError(f"--top-k must be a whole number above 0; got {self.top_k!r}.")
        if not (self.tile is None or isinstance(self.tile, Integral)):
            raise ArgumentError(f"--tile takes a whole number of pixels; got {self.tile!r}.")
        if self.tile == 0 and self.tile_scale is not None:
            raise ArgumentError("--tile 0 takes each image whole. Leave out --tile-scale.")
        if self.tta not in (None, True, False, *TTA_MODES):
            raise ArgumentError(
                f"--tta takes 'turns' or 'canonical', or is just on or off; got {self.tta!r}."
            )
        self.reader_arguments()

    def reader_arguments(self) -> Settings:
        """Those of ``mmswin.LoadImage`` that these options replace."""
        arguments = {
            "bands": ReadOptions(bands=_as_flag(self.bands)).band_numbers(),
            "value_range": AdaptOptions(value_range=_as_flag(self.value_range)).range_ends(),
        }
        return {name: value for name, value in arguments.items() if value}


def _as_flag(value: object) -> str | None:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return None if value is None else str(value)
