"""mmengine has one default scope for the whole process, and it is the last model's.

The toolboxes' inference calls build a model's pipeline in that scope, so a detector fails once a
segmentor has been made. The repairs build it in the model's own.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from mmswin.compat.repairs import Repair


def _for_detectors(pipeline_of: Callable[..., Any]) -> Callable[..., Any]:
    def get_test_pipeline_cfg(cfg: Any) -> Any:
        scope = cfg.get("default_scope") or "mmdet"
        return [type(step)({"_scope_": scope, **step}) for step in pipeline_of(cfg)]

    return get_test_pipeline_cfg


def _for_segmentors(prepare: Callable[..., Any]) -> Callable[..., Any]:
    def prepare_data(imgs: Any, model: Any) -> Any:
        with _scope(model.cfg.get("default_scope") or "mmseg"):
            return prepare(imgs, model)

    return prepare_data


def _for_classifiers(initialise: Callable[..., None]) -> Callable[..., None]:
    def __init__(*arguments: Any, **options: Any) -> None:
        with _scope("mmpretrain"):
            initialise(*arguments, **options)

    return __init__


def _scope(name: str) -> Any:
    from mmengine.registry import DefaultScope

    return DefaultScope.overwrite_default_scope(name)


def _repair(module: str, path: str, wrap: Callable[..., Any]) -> Repair:
    """Callers may hold the public function already, so the one that it calls is wrapped."""
    *owners, name = path.split(".")
    toolbox = module.partition(".")[0]

    def owner() -> Any:
        return functools.reduce(getattr, owners, sys.modules[module])

    def apply() -> None:
        original = getattr(owner(), name)
        setattr(owner(), name, functools.wraps(original)(wrap(original)))

    return Repair(
        name=f"{toolbox}-scope",
        summary=f"lets {toolbox}'s inference calls work beside another toolbox's models",
        module=module,
        is_needed=lambda: hasattr(owner(), name),
        apply=apply,
    )


REPAIRS = (
    _repair("mmdet.apis.inference", "get_test_pipeline_cfg", _for_detectors),
    _repair("mmseg.apis.inference", "_preprare_data", _for_segmentors),  # spelled so in mmseg
    _repair("mmpretrain.apis.base", "BaseInferencer.__init__", _for_classifiers),
)
