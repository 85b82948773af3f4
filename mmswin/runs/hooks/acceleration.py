"""``mmswin.accelerate`` for a model that a config describes."""

from typing import Any

from mmengine.config import Config
from mmengine.hooks import Hook
from torch import nn

from mmswin.acceleration import accelerate
from mmswin.registry import HOOKS


def accelerate_as_configured(model: nn.Module, cfg: Config) -> None:
    accelerate(model, cfg.get("accelerate", True))


@HOOKS.register_module()
class AccelerateHook(Hook):
    """For the toolboxes' own scripts. mmswin's commands need no hook."""

    def before_run(self, runner: Any) -> None:
        accelerate_as_configured(runner.model, runner.cfg)
