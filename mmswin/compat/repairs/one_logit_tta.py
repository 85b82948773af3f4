"""For a head with one logit, mmseg stores its sigmoid as ``seg_logits``.

``SegTTAModel`` takes the sigmoid again, which is never under 0.5, so every pixel is foreground.
The repair hands it the logits that it expects.
"""

import functools
import sys
from itertools import chain
from typing import Any

from mmswin.compat.repairs import Repair

_MODULE = "mmseg.models.segmentors.seg_tta"


def _is_needed() -> bool:
    from mmseg.models.segmentors.base import BaseSegmentor

    steps = (BaseSegmentor.postprocess_result, sys.modules[_MODULE].SegTTAModel.merge_preds)
    return all("sigmoid" in step.__code__.co_names for step in steps)


def _apply() -> None:
    model = sys.modules[_MODULE].SegTTAModel
    merge = model.merge_preds

    @functools.wraps(merge)
    def merge_preds(self: Any, data_samples_list: Any) -> Any:
        if self.module.out_channels == 1:
            for view in chain.from_iterable(data_samples_list):
                view.seg_logits.data = view.seg_logits.data.logit()
        return merge(self, data_samples_list)

    model.merge_preds = merge_preds


REPAIR = Repair(
    name="one-logit-tta",
    summary="keeps test-time augmentation from taking a binary segmentor's sigmoid twice",
    module=_MODULE,
    is_needed=_is_needed,
    apply=_apply,
)
