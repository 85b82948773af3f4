"""Quarter turns and flips in a config: ``--augment turns`` and ``--tta turns``."""

from collections.abc import Sequence

from mmengine.config import Config

from mmswin.config import parts
from mmswin.data.findings import Findings
from mmswin.errors import ArgumentError
from mmswin.settings import Settings, kind, nested_dicts

_AVERAGERS = {
    "mmpretrain": "mmswin.equivariant.averaging.TurnedClassifier",
    "mmseg": "mmswin.equivariant.averaging.TurnedSegmentor",
    "mmdet": "mmswin.det.tta.TurnedDetector",
}


def augment(cfg: Config, findings: Findings) -> None:
    """Turn each training image at random, also in a pipeline that a hook switches to."""
    hooks = nested_dicts(cfg.get("custom_hooks"))
    switched = [hook["switch_pipeline"] for hook in hooks if "switch_pipeline" in hook]
    for pipeline in [parts.innermost_dataset(cfg.train_dataloader)["pipeline"], *switched]:
        if "RandomTurn" not in map(kind, pipeline):
            loads = [index for index, step in enumerate(pipeline) if kind(step).startswith("Load")]
            pipeline.insert(max(loads, default=-1) + 1, {"type": "mmswin.RandomTurn"})
    findings.decide("Turns", "each training image gets a random quarter turn and flip (--augment)")


def averager(cfg: Config) -> Settings:
    """The ``tta_model`` that takes the eight views."""
    if cfg.get("default_scope") not in _AVERAGERS:
        raise ArgumentError(
            f"--tta turns takes the models of mmdet, mmseg and mmpretrain, and the default_scope "
            f"of {cfg.filename} is {cfg.get('default_scope')!r}."
        )
    return {"type": _AVERAGERS[cfg.default_scope]}


def with_views(pipeline: Sequence[Settings]) -> list[Settings]:
    """A test pipeline that turns the image first, before it is resized, cropped or padded."""
    if "LoadProposals" in map(kind, pipeline):
        raise ArgumentError("--tta turns cannot turn proposals that come from a file.")
    first = int(kind(pipeline[0]).startswith("Load") and "Annotations" not in kind(pipeline[0]))
    return [*pipeline[:first], {"type": "mmswin.TurnedViews", "transforms": pipeline[first:]}]
