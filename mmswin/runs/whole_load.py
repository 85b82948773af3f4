"""Making sure that a checkpoint fills a whole model. mmengine only warns if it does not."""

from typing import Any

from mmengine.hooks import Hook
from torch import nn

from mmswin.errors import CheckpointError


class LoadWatch:
    """Start it before a load, and call ``require_whole`` after it."""

    def __init__(self, model: nn.Module) -> None:
        # A write counts up a tensor's version, whatever renaming led to it.
        self._parameters = dict(model.named_parameters())
        self._versions = {name: value._version for name, value in self._parameters.items()}
        self._surplus: list[str] = []
        innermost = model
        while isinstance(getattr(innermost, "module", None), nn.Module):  # DDP, test-time augment
            innermost = innermost.get_submodule("module")
        self._hook = innermost.register_load_state_dict_post_hook(self._note_surplus)

    def _note_surplus(self, _model: nn.Module, keys: Any) -> None:
        self._surplus = [key for key in keys.unexpected_keys if key.startswith("backbone.")]

    def require_whole(self, checkpoint: str) -> None:
        self._hook.remove()
        unfilled = [
            name
            for name, value in self._parameters.items()
            if value._version == self._versions[name]
        ]
        if unfilled:
            problem = f"leaves {len(unfilled)} of {len(self._parameters)} parameters random"
        elif self._surplus:
            problem = f"has {len(self._surplus)} backbone tensors that the model has no place for"
        else:
            return
        raise CheckpointError(
            f"{checkpoint} does not fit this config: it {problem}, such as "
            f"{(unfilled or self._surplus)[0]}. Use the config that it was trained with, which "
            "training saves in the work folder."
        )


class WholeLoadHook(Hook):
    """Stops a test or a resumed run whose checkpoint did not fill the model."""

    priority = "HIGHEST"

    def __init__(self, checkpoint: str) -> None:
        self._checkpoint = checkpoint
        self._watch: LoadWatch | None = None

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        if runner.cfg.resume and "message_hub" not in checkpoint:
            raise CheckpointError(
                f"{self._checkpoint} holds weights, but no mmengine run to resume. To start a new "
                "run from them, pass --cfg-options load_from=FILE instead of --resume."
            )
        self._watch = LoadWatch(runner.model)  # the file has been read, but not yet applied

    def before_train(self, runner: Any) -> None:
        if self._watch is not None:
            self._watch.require_whole(self._checkpoint)

    before_test = before_train
