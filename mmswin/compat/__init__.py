"""Repairs that let mmengine, mmcv-lite and the toolboxes run on today's torch.

Nothing is repaired until ``activate()`` is called. This module imports only the standard library,
because the start-up hook loads it in every Python process of the environment.
"""

from importlib import import_module
from typing import Any

from mmswin.compat import import_hooks
from mmswin.compat.repairs import Repair

__all__ = ["activate", "applied", "known_repairs"]

_REPAIR_MODULES = (
    "mmcv_operators",
    "package_lookup",
    "find_loader",
    "checkpoint_globals",
    "checkpoint_formats",
    "checkpoint_precheck",
    "resumed_config",
    "inferencer_config",
    "mmpretrain_import",
    "cpu_process_group",
    "default_scope",
    "one_logit_tta",
    "class_weights",
)
_applied: list[str] = []
_is_active = False


def known_repairs() -> list[Repair]:
    """Every repair there is, whether or not this environment needs it."""
    modules = [import_module(f"{__name__}.repairs.{name}") for name in _REPAIR_MODULES]
    return [one for each in modules for one in getattr(each, "REPAIRS", None) or [each.REPAIR]]


def activate() -> None:
    """Apply each repair whose defect is present, as soon as the faulty module is imported.

    Call it before importing mmdet or mmseg. It also reaches worker processes that this process
    spawns. Calling it again does nothing.
    """
    global _is_active
    if _is_active:
        return
    _is_active = True
    for repair in known_repairs():
        import_hooks.after_import(repair.module, _applier(repair))
    import_hooks.after_import("multiprocessing.process", _activate_in_children)


def applied() -> list[str]:
    """The names of the repairs that have been applied in this process so far."""
    return list(_applied)


def _applier(repair: Repair) -> import_hooks.Callback:
    def apply_if_needed() -> None:
        if repair.is_needed():
            repair.apply()
            _applied.append(repair.name)

    return apply_if_needed


def _activate_in_children() -> None:
    """Reach spawned processes, such as data loader workers on macOS and Windows.

    multiprocessing hands a process's ``_config`` down to its children, and pickles it ahead of
    their target and arguments. A worker's ``init_fn`` would come too late: unpickling the data set
    already imports mmdet.
    """
    from multiprocessing.process import current_process

    current_process()._config["mmswin"] = _ActivateOnUnpickling()  # type: ignore[attr-defined]


class _ActivateOnUnpickling:
    def __reduce__(self) -> tuple[Any, ...]:
        return _activate_and_pass_on, ()


def _activate_and_pass_on() -> _ActivateOnUnpickling:
    activate()
    return _ActivateOnUnpickling()
