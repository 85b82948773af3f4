"""Swapping a config's backbone, and comparing what each one costs and achieves.

Swapping starts in ``swap.py``. It finds the old backbone's maps (``probe``), chooses the preset's
``stages`` that match them, and refits the ``widths`` of neck and heads and the weight ``decay``.

Comparing starts in ``job.py``. A ``comparison`` gathers each config's ``costs`` and the results of
its ``training`` into a ``report``, which is printed as ``tables`` and a ``plot``.
"""

from mmswin.compare.flops import count_flops
from mmswin.compare.presets import PRESETS, Preset
from mmswin.compare.swap import swap_backbone

__all__ = ["PRESETS", "Preset", "count_flops", "swap_backbone"]
