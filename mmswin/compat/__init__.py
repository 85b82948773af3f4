"""Repairs that let mmengine, mmcv-lite and the toolboxes run on today's torch.

Nothing is repaired until ``activate()`` is called. This module imports only the standard library,
because the start-up hook loads it in every Python process of the environment.
"""

from importlib import import_module

from mmswin.compat import import_hooks, workers
from mmswin.compat.repair import Repair

__all__ = ["activate", "applied", "known_repairs"]

_REPAIR_MODULES = (
    "mmcv_operators",
    "package_lookup",
    "checkpoint_globals",
    "checkpoint_formats",
    "checkpoint_precheck",
    "mmpretrain_import",
    "cpu_process_group",
)
_applied: list[str] = []
_is_active = False


def known_repairs() -> list[Repair]:
    """Every repair there is, whether or not this environment needs it."""
    return [import_module(f"{__name__}.repairs.{name}").REPAIR for name in _REPAIR_MODULES]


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
    import_hooks.after_import("multiprocessing.process", lambda: workers.run_in_children(activate))


def applied() -> list[str]:
    """The names of the repairs that have been applied in this process so far."""
    return list(_applied)


def _applier(repair: Repair) -> import_hooks.Callback:
    def apply_if_needed() -> None:
        if repair.is_needed():
            repair.apply()
            _applied.append(repair.name)

    return apply_if_needed
