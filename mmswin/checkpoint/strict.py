"""Making sure that a checkpoint fills a whole model. mmengine only warns if it does not."""

from typing import Any

from mmengine.hooks import Hook
from torch import Tensor, nn

from mmswin.errors import CheckpointError

OWN_CONFIG = "Use the config that it was trained with, which training saves in the work folder."


def learned_tensors(model: nn.Module) -> dict[str, Tensor]:
    """Parameters and norms' statistics. Other buffers are derived, and a file may lack them."""
    statistics = ("running_mean", "running_var")
    buffers = {name: value for name, value in model.named_buffers() if name.endswith(statistics)}
    return {**dict(model.named_parameters()), **buffers}


def first_non_finite(model: nn.Module) -> str | None:
    tensors = learned_tensors(model).items()
    return next((name for name, value in tensors if not value.isfinite().all()), None)


def unwrapped(model: nn.Module) -> nn.Module:
    """The model inside DDP and test-time augmentation."""
    while isinstance(getattr(model, "module", None), nn.Module):
        model = model.get_submodule("module")
    return model


class StrictLoad:
    """Start it before a load, and call ``require_whole`` after it."""

    def __init__(self, model: nn.Module) -> None:
        self._model = unwrapped(model)
        # A write counts up a tensor's version, whatever renaming led to it.
        self._versions = {name: t._version for name, t in learned_tensors(self._model).items()}
        self._surplus: list[str] = []
        self._hook = self._model.register_load_state_dict_post_hook(self._note_surplus)

    def _note_surplus(self, model: nn.Module, keys: Any) -> None:
        # A part that the model leaves out altogether, such as an auxiliary head, does no harm.
        parts = tuple(f"{name}." for name, _ in model.named_children())
        self._surplus = [
            key
            for key in keys.unexpected_keys
            if key.startswith(parts) and key.endswith(("weight", "bias"))
        ]

    def require_whole(self, checkpoint: str) -> None:
        self._hook.remove()
        tensors = learned_tensors(self._model)
        unfilled = [name for name, t in tensors.items() if t._version == self._versions[name]]
        if unfilled or self._surplus:
            problem = (
                f"leaves {len(unfilled)} of the model's {len(tensors)} tensors unfilled"
                if unfilled
                else f"has {len(self._surplus)} tensors that the model has no place for"
            )
            raise CheckpointError(
                f"{checkpoint} does not fit this config: it {problem}, such as "
                f"{(unfilled or self._surplus)[0]}. {OWN_CONFIG}"
            )
        if name := first_non_finite(self._model):
            raise CheckpointError(
                f"{checkpoint} has NaN or infinite values in {name}. Use an earlier checkpoint."
            )


class StrictLoadHook(Hook):
    """Stops a test whose checkpoint did not fill the model."""

    priority = "HIGHEST"

    def __init__(self, checkpoint: str) -> None:
        self._checkpoint = checkpoint
        self._watch: StrictLoad | None = None

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        self._watch = StrictLoad(runner.model)  # the file has been read, but not yet applied

    def before_test(self, runner: Any) -> None:
        if self._watch is not None:
            self._watch.require_whole(self._checkpoint)
