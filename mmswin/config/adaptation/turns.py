"""Quarter turns and flips in a config: ``--augment turns``, and ``--tta`` over turns."""

from mmengine.config import Config

from mmswin.data.findings import Findings
from mmswin.errors import ArgumentError
from mmswin.settings import Settings, kind, nested_dicts

TTA_MODES = ("turns", "canonical")
_AVERAGERS = {
    "mmpretrain": "mmswin.equivariant.averaging.TurnedClassifier",
    "mmseg": "mmswin.equivariant.averaging.TurnedSegmentor",
    "mmdet": "mmswin.det.tta.TurnedDetector",
}


def augment(cfg: Config, findings: Findings) -> None:
    """Turn each training image at random, also in a pipeline that a hook switches to."""
    hooks = nested_dicts(cfg.get("custom_hooks"))
    switched = [hook["switch_pipeline"] for hook in hooks if "switch_pipeline" in hook]
    for pipeline in [each["pipeline"] for each in _reading_sets(cfg.train_dataloader)] + switched:
        if "RandomTurn" not in map(kind, pipeline):
            loads = [index for index, step in enumerate(pipeline) if kind(step).startswith("Load")]
            pipeline.insert(max(loads, default=-1) + 1, {"type": "mmswin.RandomTurn"})
    findings.decide("Turns", "each training image gets a random quarter turn and flip (--augment)")


def averager(cfg: Config, mode: object) -> Settings:
    """The ``tta_model`` that takes the eight views."""
    if cfg.get("default_scope") not in _AVERAGERS:
        raise ArgumentError(
            f"--tta {mode} takes the models of mmdet, mmseg and mmpretrain, and the default_scope "
            f"of {cfg.filename} is {cfg.get('default_scope')!r}."
        )
    return {"type": _AVERAGERS[cfg.default_scope], "canonical": mode == "canonical"}


def add_views(cfg: Config) -> None:
    """Make the test pipeline turn each image first, before it is resized, cropped or padded."""
    for dataset in _reading_sets(cfg.test_dataloader):
        steps, first = dataset["pipeline"], kind(dataset["pipeline"][0])
        if "LoadProposals" in map(kind, steps):
            raise ArgumentError("--tta cannot turn proposals that come from a file.")
        at = int(first.startswith("Load") and "Annotations" not in first)
        views = {"type": "mmswin.TurnedViews", "transforms": steps[at:]}
        dataset["pipeline"] = [*steps[:at], views]


def _reading_sets(loader: Settings) -> list[Settings]:
    """The data sets inside any wrappers; a ConcatDataset has several."""
    holders = (each for each in nested_dicts(loader) if "pipeline" in each)
    return [each for each in holders if each.keys().isdisjoint(("dataset", "datasets"))]
