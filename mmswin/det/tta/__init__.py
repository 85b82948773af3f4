"""Testing a detector on several scales, flips or turns of each image, masks included.

Configs name it by its path, ``mmswin.det.tta.MultiViewDetector``, which mmengine imports on first
use. It cannot be in a shared base's ``custom_imports``, since any child's would replace those.
"""

from mmswin.det.tta.model import MultiViewDetector, TurnedDetector

__all__ = ["MultiViewDetector", "TurnedDetector"]
