"""Skipping an update that is NaN or infinite, and stopping a run that has only such updates."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from mmengine import dist
from mmengine.hooks import Hook
from torch import Tensor, nn

from mmswin.checkpoint.strict import learned_tensors, unwrapped
from mmswin.errors import RunError
from mmswin.runs.hooks.checkpoint import CheckpointHook
from mmswin.runs.work_folder import point_to

PATIENCE = 30  # failed updates in a row; float16's loss scale may take 20 to find its range


class DivergenceHook(Hook):
    """A skipped update leaves weights, optimiser and the norms' statistics as they were."""

    priority = "HIGH"  # or an EMA hook would average the bad statistics first, for good

    def __init__(self, checkpoints: CheckpointHook | None, resumed: str | None) -> None:
        self._checkpoints, self._resumed = checkpoints, resumed
        self._failures = self._bad_losses = 0  # consecutive ones
        self._first_failure = 0
        self._has_updated = self._has_skipped = False
        self._detector: _AnomalyDetector | None = None
        self._source: str | None = None
        self._statistics: list[Tensor] = []
        self._good_statistics: list[Tensor] = []

    def before_train(self, runner: Any) -> None:
        wrapper = runner.optim_wrapper
        for each in wrapper.values() if hasattr(wrapper, "values") else [wrapper]:
            each.optimizer.register_step_pre_hook(self._drop_bad_gradients)
        learned = learned_tensors(unwrapped(runner.model)).items()
        self._statistics = [value for name, value in learned if ".running_" in name]
        self._good_statistics = [value.clone() for value in self._statistics]

    def after_train_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        has_bad_loss = _on_any_rank(not _is_finite((outputs or {}).get("loss")))
        self._bad_losses = self._bad_losses + 1 if has_bad_loss else 0
        if self._statistics and _are_finite(self._statistics):
            torch._foreach_copy_(self._good_statistics, self._statistics)
        elif self._statistics:
            torch._foreach_copy_(self._statistics, self._good_statistics)
        if self._detector is not None:
            self._source = self._detector.take() or self._source
        if getattr(runner.optim_wrapper, "should_update", lambda: True)():
            self._count_update(runner, has_bad_loss)

    def before_val(self, runner: Any) -> None:
        if self._bad_losses > 1:  # too many for one bad batch, and no time to wait for more
            self._stop(runner)

    after_train = before_validation_in_training = before_val

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        weights = checkpoint["state_dict"]
        for name in learned_tensors(unwrapped(runner.model)):
            if not _is_finite(weights.get(name)):
                self._first_failure = self._first_failure or runner.iter + 1
                raise self._error(runner, name)

    def _drop_bad_gradients(self, optimiser: Any, *_: Any) -> None:
        """Under float16 the loss scaler has skipped such a step already, and this never runs."""
        parameters = [value for group in optimiser.param_groups for value in group["params"]]
        gradients = [_local_part(value.grad) for value in parameters if value.grad is not None]
        if _on_any_rank(not _are_finite(gradients)):
            optimiser.zero_grad(set_to_none=True)
            self._has_skipped = True
        else:
            self._has_updated = True

    def _count_update(self, runner: Any, has_bad_loss: bool) -> None:
        is_non_finite = has_bad_loss or self._has_skipped
        has_failed = is_non_finite or not self._has_updated
        self._has_updated = self._has_skipped = False
        self._failures = self._failures + 1 if has_failed else 0
        if not has_failed:
            if self._detector is not None:
                self._detector.close()
            self._detector, self._source, self._first_failure = None, None, 0
            return
        self._first_failure = self._first_failure or runner.iter + 1
        if self._failures >= PATIENCE:
            self._stop(runner)
        if self._detector is None and (is_non_finite or self._failures == PATIENCE - 1):
            self._detector = _AnomalyDetector(unwrapped(runner.model))
            runner.logger.warning(
                f"Step {runner.iter + 1} has a loss or gradients that are NaN or infinite. Such "
                f"gradients are skipped; {PATIENCE} updates in a row stop the run."
            )

    def _stop(self, runner: Any) -> None:
        seen = dist.all_gather_object(self._source)
        raise self._error(runner, next(filter(None, seen), "the loss"))

    def _error(self, runner: Any, place: str) -> RunError:
        good = (self._checkpoints and self._checkpoints.last_good) or self._resumed
        if good and dist.is_main_process():
            point_to(good, runner.work_dir)
        kept = f"The last good checkpoint is {good}." if good else "No good checkpoint was saved."
        return RunError(
            f"Training diverged at step {self._first_failure or runner.iter}: NaN or infinity "
            f"first appears in {place}. {kept} Check the data, set "
            "optim_wrapper.clip_grad.max_norm, or start anew with a lower "
            "optim_wrapper.optimizer.lr."
        )


class _AnomalyDetector:
    """Finds the first output or gradient that is not finite. It slows the model until ``close``."""

    def __init__(self, model: nn.Module) -> None:
        self._first: str | None = None
        self._handles = [
            module.register_forward_hook(partial(self._check_output, name))
            for name, module in model.named_modules()
            if name
        ]
        # Under FSDP, the parameters that get gradients are in place only while their unit runs.
        self._watched: set[nn.Parameter] = set()
        self._handles += [
            module.register_forward_pre_hook(partial(self._watch_parameters, name))
            for name, module in model.named_modules()
        ]

    def take(self) -> str | None:
        """The first place since the last call, in the order of the forward and backward passes."""
        first, self._first = self._first, None
        return first

    def close(self) -> None:
        for handle in self._handles:
            handle.remove()

    def _watch_parameters(self, prefix: str, module: nn.Module, _: Any) -> None:
        for name, parameter in module.named_parameters(prefix):
            if parameter.requires_grad and parameter not in self._watched:
                self._watched.add(parameter)
                self._handles.append(parameter.register_hook(partial(self._check_gradient, name)))

    def _check_output(self, name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        if self._first is None and not _is_finite(output):
            side = "output" if _is_finite(inputs) else "input"
            self._first = f"the {side} of {name} ({type(module).__name__})"

    def _check_gradient(self, name: str, gradient: Tensor) -> None:
        if self._first is None and not _is_finite(gradient):
            self._first = f"the gradient of {name}"


def _is_finite(value: Any) -> bool:
    """Whether all tensors in a nested value are finite. Under FSDP, only this rank's shards."""
    if isinstance(value, Tensor):
        return bool(_local_part(value).isfinite().all())
    if isinstance(value, Mapping):
        value = list(value.values())
    return not isinstance(value, list | tuple) or all(map(_is_finite, value))


def _local_part(tensor: Any) -> Tensor:
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def _are_finite(tensors: list[Tensor]) -> bool:
    """A fast check by norms. A norm that overflows counts too, since Adam's moments would."""
    dense = [tensor for tensor in tensors if not tensor.is_sparse]
    return not dense or bool(torch.stack(torch._foreach_norm(dense)).isfinite().all())


def _on_any_rank(condition: bool) -> bool:
    flag = torch.tensor([int(condition)])
    dist.all_reduce(flag, "max")
    return bool(flag)
