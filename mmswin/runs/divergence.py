"""Stopping a run whose weights are no longer numbers, before it saves them."""

import math
from typing import Any

from mmengine.hooks import Hook

from mmswin.errors import RunError
from mmswin.runs.whole_load import first_non_finite


class DivergenceHook(Hook):
    def after_train_iter(self, runner: Any, *_: Any, **__: Any) -> None:
        # One bad loss need not reach the weights: mixed precision skips such a step.
        losses = runner.message_hub.log_scalars.get("train/loss")
        if losses and not math.isfinite(losses.current()):
            self.before_val(runner)

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        self.before_val(runner)

    def before_val(self, runner: Any) -> None:
        if name := first_non_finite(runner.model):
            raise RunError(
                f"Training diverged near step {runner.iter + 1}: {name} is NaN or infinite. Lower "
                "optim_wrapper.optimizer.lr, or set optim_wrapper.clip_grad.max_norm."
            )
