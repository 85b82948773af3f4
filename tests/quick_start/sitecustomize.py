"""On the path of a process that a test starts, this saves a third of its imports' time."""

import gc
import sys

gc.set_threshold(50_000)
# mmengine, mmdet and mmseg import these if they can, and a detector or segmentor needs none.
sys.modules.update(dict.fromkeys(["mmpretrain", "timm", "transformers"]))
