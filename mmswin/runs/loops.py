"""mmengine's training loops, made to resume at any step with the uninterrupted run's weights.

Each step seeds its own randomness, so a checkpoint needs no generator's state.
"""

from typing import Any

import torch
from mmengine.dist import get_rank
from mmengine.runner import EpochBasedTrainLoop, IterBasedTrainLoop
from torch import nn

from mmswin.registry import LOOPS
from mmswin.runs.batches import SeededBatches, seed_generators

# Records in the message hub, which every checkpoint holds. A name that starts with "val" is logged.
_EPOCH_PROGRESS, _VALIDATED_STEP = "epoch_progress", "last_validated_step"


@LOOPS.register_module()
class EpochLoop(EpochBasedTrainLoop):
    """``max_steps`` cuts the last epoch short."""

    def __init__(
        self, runner: Any, dataloader: Any, max_steps: int | None = None, **settings: Any
    ) -> None:
        super().__init__(runner, dataloader, **settings)
        self._max_steps = max_steps
        self._max_iters = max_steps or self.max_iters
        self._batches = SeededBatches(self.dataloader, runner.seed, endless=False)

    def run(self) -> nn.Module:
        self.runner.call_hook("before_train")
        if not self._batches_done():
            _validate_if_due(self, self._epoch, self._max_epochs)
        while self._epoch < self._max_epochs and not self.stop_training:
            self.run_epoch()
            _validate_if_due(self, self._epoch, self._max_epochs)
        self.runner.call_hook("after_train")
        return self.runner.model

    def run_epoch(self) -> None:
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        hub, done = self.runner.message_hub, self._batches_done()
        self._batches.start_at(self._iter, skipped=done)
        for index, batch in enumerate(self.dataloader, done):
            hub.update_info(_EPOCH_PROGRESS, (index + 1, len(self.dataloader)))
            _seed_step(self)
            self.run_iter(index, batch)
            if self._iter == self._max_steps:
                break
        hub.update_info(_EPOCH_PROGRESS, (0, 1))
        self.runner.call_hook("after_train_epoch")
        self._epoch += 1

    def _batches_done(self) -> int:
        """Saved as a share of the epoch, since a run may resume with another total batch."""
        done, total = self.runner.message_hub.runtime_info.get(_EPOCH_PROGRESS, (0, 1))
        return done * len(self.dataloader) // total


@LOOPS.register_module()
class StepLoop(IterBasedTrainLoop):
    def __init__(self, runner: Any, dataloader: Any, **settings: Any) -> None:
        by_rank = runner._randomness_cfg.get("diff_rank_seed", False)
        loader = runner.build_dataloader(dataloader, runner.seed, by_rank)
        # mmengine starts to read at once, and workers would use up the sampler's first batches.
        workers, loader.num_workers = loader.num_workers, 0
        super().__init__(runner, loader, **settings)
        loader.num_workers = workers
        self._batches = SeededBatches(loader, runner.seed, endless=True)

    def run(self) -> nn.Module:
        self.runner.call_hook("before_train")
        self.runner.call_hook("before_train_epoch")
        _validate_if_due(self, self._iter, self._max_iters)
        self._batches.start_at(self._iter, skipped=self._iter)
        self.dataloader_iterator = iter(self.dataloader)
        while self._iter < self._max_iters and not self.stop_training:
            self.runner.model.train()
            batch = next(self.dataloader_iterator)
            _seed_step(self)
            self.run_iter(batch)
            _validate_if_due(self, self._iter, self._max_iters)
        self.runner.call_hook("after_train_epoch")
        self.runner.call_hook("after_train")
        return self.runner.model


def _seed_step(loop: Any) -> None:
    """Each rank gets its own seed. The rank is negated, so that no batch has the same seed."""
    seed_generators(loop.runner.seed, loop.iter, -get_rank())
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(torch.initial_seed())


def _validate_if_due(loop: Any, done: int, total: int) -> None:
    """Also called on resuming, since the validation after a checkpoint may not have finished."""
    loop._decide_current_val_interval()
    runner = loop.runner
    if runner.val_loop is None or done < max(loop.val_begin, 1):
        return
    is_done = runner.message_hub.runtime_info.get(_VALIDATED_STEP) == loop.iter
    if done == total or (done % loop.val_interval == 0 and not is_done):
        runner.call_hook("before_validation_in_training")
        runner.message_hub.update_info(_VALIDATED_STEP, loop.iter)
        runner.val_loop.run()
