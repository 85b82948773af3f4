"""An inferencer that is given no config executes the one saved in its checkpoint.

The repair parses that text instead, and hands over the parts that an inferencer builds.
"""

import functools
import sys
from collections.abc import Mapping
from typing import Any

from mmswin.compat.repairs import Repair
from mmswin.errors import CheckpointError

_MODULE = "mmengine.infer.infer"
_BUILT = ("model", "data_preprocessor", "test_dataloader", "visualizer")
_ASK_FOR_CONFIG = "If you trust its config, give that file as the inferencer's model."


def _saved_config(checkpoint: Mapping[str, Any], name: str, scope: str | None) -> dict[str, Any]:
    from mmswin.compat import vetting
    from mmswin.distributions import EXTRAS

    logged = (checkpoint.get("message_hub") or {}).get("runtime_info") or {}
    saved = vetting.parse(logged.get("cfg") or (checkpoint.get("meta") or {}).get("cfg"))
    if not isinstance(saved.get("model"), dict):
        raise CheckpointError(f"{name} describes no model in plain values. {_ASK_FOR_CONFIG}")
    # A scope's registry is imported, so the file may name only a toolbox's.
    named = [each for each in EXTRAS if each == saved.get("default_scope")]
    scope = scope or (named[0] if named else "mmengine")
    settings = {key: vetting.for_testing(saved[key]) for key in _BUILT if saved.get(key)}
    if isinstance(visualizer := settings.get("visualizer"), dict):
        visualizer.update(vis_backends=None, save_dir=None)  # they would write or upload
    if risk := vetting.risk(settings, scope):
        raise CheckpointError(f"{name} describes its model with {risk}. {_ASK_FOR_CONFIG}")
    return {**settings, "default_scope": scope}


def _is_needed() -> bool:
    return "fromstring" in sys.modules[_MODULE].BaseInferencer._init_model.__code__.co_names


def _apply() -> None:
    module = sys.modules[_MODULE]
    original = module.BaseInferencer._init_model

    @functools.wraps(original)
    def _init_model(self: Any, cfg: Any, weights: Any, *args: Any, **kwargs: Any) -> Any:
        if not cfg and weights is not None:
            cfg.update(_saved_config(module._load_checkpoint(weights, "cpu"), weights, self.scope))
        return original(self, cfg, weights, *args, **kwargs)

    module.BaseInferencer._init_model = _init_model


REPAIR = Repair(
    name="inferencer-config",
    summary="has an inferencer without a config parse the checkpoint's, not execute it",
    module=_MODULE,
    is_needed=_is_needed,
    apply=_apply,
)
