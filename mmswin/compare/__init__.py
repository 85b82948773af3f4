"""Swapping a config's backbone, and comparing what each one costs and achieves.

``swap`` puts one of the ``presets`` into a config: ``replacement`` has the model's maps ``probe``d,
chooses ``stages``, and refits ``widths`` and weight ``decay``. ``comparison`` gathers each config's
``costs`` and its results from ``training`` into a ``report``, which has ``tables`` and a ``plot``.
"""

from mmswin.compare.flops import count_flops
from mmswin.compare.presets import PRESETS, Preset
from mmswin.compare.swap import swap_backbone

__all__ = ["PRESETS", "Preset", "count_flops", "swap_backbone"]
