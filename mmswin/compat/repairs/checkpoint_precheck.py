"""mmengine fills a model module by module, and shows each only the keys under its own name.

So a classifier's weights never reach a detector's backbone, and a backbone that refuses a file can
neither name it nor undo what was loaded before its turn. The repair lets our backbones look at the
whole checkpoint first. It leaves a model without one of them alone.
"""

import functools
import sys
from typing import Any

from mmswin.compat.repairs import Repair

_MODULE = "mmengine.runner.checkpoint"


def _is_needed() -> bool:
    return not hasattr(sys.modules[_MODULE].load_state_dict, "__wrapped__")


def _apply() -> None:
    original = sys.modules[_MODULE].load_state_dict

    @functools.wraps(original)
    def load_state_dict(module: Any, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        if "mmswin.backbones" in sys.modules:
            from mmswin.backbones.whole_model import prepare_state_dict
            from mmswin.checkpoint import origins

            state_dict = prepare_state_dict(module, origins.recall(state_dict))
        return original(module, state_dict, *args, **kwargs)

    vars(sys.modules[_MODULE])["load_state_dict"] = load_state_dict


REPAIR = Repair(
    name="checkpoint-precheck",
    summary="shows a Swin backbone the whole checkpoint before any module is overwritten",
    module=_MODULE,
    is_needed=_is_needed,
    apply=_apply,
)
