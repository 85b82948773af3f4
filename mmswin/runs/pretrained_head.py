"""Starting a classifier's head from the checkpoint that the rest of it starts from."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.hooks import Hook

from mmswin.backbones.weights import SwinLoader, read_pretrained, split_init_cfg
from mmswin.checkpoint.detect import SwinWeights
from mmswin.checkpoint.strict import unwrapped
from mmswin.data import imagenet
from mmswin.registry import HOOKS


@HOOKS.register_module()
class PretrainedHeadHook(Hook):
    """Gives each class the row that the checkpoint's head has for it, and the others zeros.

    That is how the authors fine-tune. Classes are matched by name, and ImageNet's by WordNet id.
    The checkpoint is ``load_from``, unless that has filled the head, or else the backbone's.
    """

    priority = "VERY_HIGH"  # before a moving average copies the model

    def __init__(self) -> None:
        self._writes_before_load: int | None = None

    def after_load_checkpoint(self, runner: Any, checkpoint: dict[str, Any]) -> None:
        self._writes_before_load = _head_writes(runner.model)  # read, but not yet applied

    def before_train(self, runner: Any) -> None:
        model: Any = unwrapped(runner.model)
        if getattr(model.backbone, "loader", None) is not SwinLoader:
            return
        if not (pretrained := self._source(runner, model)):
            return
        checkpoint, linear = read_pretrained(pretrained), model.head.fc
        weights = SwinLoader(model.backbone).find(checkpoint, pretrained.get("prefix"))
        learned = {name: row for row, name in enumerate(_learned_classes(weights))}
        if learned and weights.head["head.weight"].shape[1] != linear.in_features:
            learned = {}
        wanted = imagenet.as_ids(runner.train_dataloader.dataset.metainfo.get("classes") or ())
        rows = {ours: learned[name] for ours, name in enumerate(wanted) if name in learned}
        with torch.no_grad():
            for name, parameter in linear.named_parameters():
                parameter.zero_()
                if rows and (source := weights.head.get(f"head.{name}")) is not None:
                    parameter[list(rows)] = source[list(rows.values())].to(parameter)
        runner.logger.info(
            f"{len(rows):,} of the head's {linear.out_features:,} classes start from their rows in "
            f"{weights.checkpoint.name}, and any others from zero."
        )

    def _source(self, runner: Any, model: Any) -> Mapping[str, Any] | None:
        """A ``Pretrained`` entry; none if the head is to stay as it is."""
        if self._writes_before_load is None:
            return split_init_cfg(model.backbone.init_cfg)[0]
        is_filled = _head_writes(model) != self._writes_before_load
        load_from = runner.cfg.get("load_from")
        return {"checkpoint": load_from} if load_from and not is_filled else None


def _head_writes(model: Any) -> int:
    """How often the head's parameters were written to, by their version counters."""
    return sum(each._version for each in unwrapped(model).get_submodule("head").parameters())


def _learned_classes(weights: SwinWeights) -> Sequence[str]:
    """What each row of the checkpoint's head stands for; nothing if that is unknown."""
    count, meta = len(weights.head.get("head.weight", ())), weights.checkpoint.meta
    names = (meta.get("dataset_meta") or {}).get("classes") or meta.get("CLASSES") or ()
    if names or "epoch" in meta:  # mmengine trained it, on labels in any order
        return imagenet.as_ids(names) if len(names) == count else ()
    # The authors' files, and every library's copies of them, name no classes.
    return next((ids for ids in (imagenet.ids_1k(), imagenet.ids_22k()) if len(ids) == count), ())
