"""mmpretrain's multimodal models cannot be imported beside transformers 5.

That breaks all of ``mmpretrain.models``, and mmdet too, which imports it where it is installed.
"""

import sys

from mmswin.compat.repairs import Repair

_MODULE = "mmpretrain.utils.dependency"


def _is_needed() -> bool:
    from importlib.metadata import version

    if not getattr(sys.modules[_MODULE], "WITH_MULTIMODAL", False):
        return False
    return int(version("transformers").split(".")[0]) >= 5


def _apply() -> None:
    vars(sys.modules[_MODULE])["WITH_MULTIMODAL"] = False


REPAIR = Repair(
    name="mmpretrain-import",
    summary="turns off mmpretrain's multimodal models, which transformers 5 breaks",
    module=_MODULE,
    is_needed=_is_needed,
    apply=_apply,
)
