"""Saving checkpoints so that no crash, full disk or divergence can cost the last good one."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from mmengine import hooks
from mmengine.dist import is_main_process

from mmswin.errors import RunError
from mmswin.files import remove_partial_files, replacing
from mmswin.registry import HOOKS
from mmswin.runs import work_folder
from mmswin.runs.optim.pending_gradients import PendingGradients

# Records in the message hub, which every checkpoint holds. The first is mmengine's.
_KEPT_STEPS, _LAST_GOOD = "keep_ckpt_ids", "last_good_ckpt"


@HOOKS.register_module()
class CheckpointHook(hooks.CheckpointHook):
    """mmengine's hook, with its arguments and its files.

    mmengine deletes the old checkpoint and then writes the new one in place. This one writes under
    a hidden name and renames. It deletes only once the saved weights have given a finite loss.
    """

    file_backend: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.last_good: str | None = None
        self._saved_step = 0
        self._kept_steps: list[int] = []
        self._pending = PendingGradients()

    @property
    def is_enabled(self) -> bool:
        return self.interval > 0 or self.save_last

    def before_train(self, runner: Any) -> None:
        hub = runner.message_hub
        if self.max_keep_ckpts > 0:  # mmengine would delete the surplus at once
            self._kept_steps = list(hub.runtime_info.get(_KEPT_STEPS, ()))
            hub.update_info(_KEPT_STEPS, [])
        super().before_train(runner)
        hub.update_info(_KEPT_STEPS, list(self._kept_steps))
        self._saved_step = runner.iter
        if runner._resume and runner._load_from:
            # The resumed checkpoint counts as good only once its weights give a finite loss.
            self.last_ckpt = runner._load_from
            if name := hub.runtime_info.get(_LAST_GOOD):
                file = self.file_backend.join_path(self.out_dir, name)
                self.last_good = file if self.file_backend.isfile(file) else None
        self._pending.restore(runner.model)
        if is_main_process() and self._is_local:
            remove_partial_files(self.out_dir)

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        if runner._resume:
            self._pending.read(checkpoint)

    def before_save_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        self._pending.write(checkpoint)

    def after_train_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        loss = (outputs or {}).get("loss", 0)
        if self.last_ckpt != self.last_good and torch.as_tensor(loss).isfinite():
            self._mark_last_good()
        super().after_train_iter(runner, batch_idx, data_batch, outputs)

    def after_train(self, runner: Any) -> None:
        if self.last_ckpt != self.last_good:
            self._mark_last_good()
        super().after_train(runner)

    def save_extra(self, runner: Any, step: int) -> None:
        """Save the run as it is after ``step`` steps, unless that is done. Every rank calls it."""
        if step != self._saved_step:
            epoch = f"epoch_{runner.epoch}_" if self.by_epoch else ""
            meta = {"epoch": runner.epoch, "iter": step}
            self._save(runner, f"{epoch}iter_{step}{work_folder.EXTRA}.pth", meta, resumable=True)

    @property
    def _is_local(self) -> bool:
        return "://" not in str(self.out_dir)

    def _save_checkpoint_with_step(self, runner: Any, step: int, meta: dict[str, Any]) -> None:
        if self.max_keep_ckpts > 0 and step not in self._kept_steps:
            self._kept_steps.append(step)
            runner.message_hub.update_info(_KEPT_STEPS, list(self._kept_steps))
        self._save(runner, self.filename_tmpl.format(step), meta)

    def _save(self, runner: Any, name: str, meta: dict[str, Any], resumable: bool = False) -> None:
        file = self.file_backend.join_path(self.out_dir, name)
        runner.message_hub.update_info("last_ckpt", file)
        runner.message_hub.update_info(_LAST_GOOD, Path(self.last_good or "").name)
        with self._pending.collected(runner):
            _AtomicSaver(runner, point=True).save_checkpoint(
                self.out_dir,
                name,
                file_client_args=self.file_client_args,
                save_optimizer=resumable or self.save_optimizer,
                save_param_scheduler=resumable or self.save_param_scheduler,
                meta=meta,
                by_epoch=self.by_epoch,
                backend_args=self.backend_args,
                **self.args,
            )
        self.last_ckpt, self._saved_step = file, meta["iter"]

    def _save_best_checkpoint(self, runner: Any, metrics: dict[str, Any]) -> None:
        backend = self.file_backend
        self.file_backend = postponed = _PostponedRemovals(backend)
        try:
            super()._save_best_checkpoint(_AtomicSaver(runner), metrics)
        finally:
            self.file_backend = backend
        best = [getattr(self, "best_ckpt_path", None)]
        best += getattr(self, "best_ckpt_path_dict", {}).values()
        # A copied work folder's records still name the original's files.
        for file in set(postponed.files) - set(best):
            if Path(file).parent == Path(self.out_dir):
                backend.remove(file)

    def _mark_last_good(self) -> None:
        """Mark the newest checkpoint as good, and delete those that are no longer needed."""
        self.last_good = self.last_ckpt
        surplus = max(len(self._kept_steps) - self.max_keep_ckpts, 0)
        names = [self.filename_tmpl.format(step) for step in self._kept_steps[:surplus]]
        del self._kept_steps[:surplus]
        if self._is_local:
            found = work_folder.numbered_checkpoints(self.out_dir)
            names += [file.name for file in found if file.stem.endswith(work_folder.EXTRA)]
        good = Path(self.last_good or "").resolve()  # a resumed one has the path as typed
        for name in names if is_main_process() else ():
            file = self.file_backend.join_path(self.out_dir, name)
            if Path(file).resolve() != good and self.file_backend.isfile(file):
                self.file_backend.remove(file)


class _AtomicSaver:
    """Stands in for a runner. A checkpoint that it saves is whole or absent."""

    def __init__(self, runner: Any, point: bool = False) -> None:
        self._runner, self._point = runner, point

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)

    def save_checkpoint(self, out_dir: str, filename: str, **options: Any) -> None:
        is_local = "://" not in str(out_dir)  # an object store's writes are atomic already
        file = Path(out_dir, filename) if is_local else f"{out_dir.rstrip('/')}/{filename}"
        writes = is_main_process() and is_local
        try:
            with replacing(Path(file)) if writes else nullcontext(Path(file)) as target:
                name = str(Path(filename).with_name(target.name))
                self._runner.save_checkpoint(out_dir, name, **options)
            if self._point and is_main_process():
                work_folder.point_to(file, self._runner.work_dir)
        except OSError as error:
            raise RunError(
                f"Cannot save {file}: {error.strerror or error}. Earlier checkpoints are "
                "unharmed: put that right, and continue with --resume."
            ) from error


class _PostponedRemovals:
    """Stands in for a file back end, and only notes what it is asked to remove."""

    def __init__(self, backend: Any) -> None:
        self._backend = backend
        self.files: list[str] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def remove(self, file: str) -> None:
        self.files.append(file)
