"""The scales and flips on which ``test --tta`` runs a model whose config lists none."""

import copy

from mmengine.config import Config

from mmswin.config import described, parts
from mmswin.config.adaptation import heads, sizes
from mmswin.errors import ArgumentError
from mmswin.settings import Settings, kind, nested_dicts

_MODEL = "mmswin.det.tta.MultiViewDetector"
_FACTORS = (1.0, 0.75, 1.25)  # on the test size
_VIEW_KEYS = ("scale_factor", "flip", "flip_direction")


def complete(cfg: Config) -> None:
    """Give a config the ``tta_model`` and ``tta_pipeline`` that it lacks."""
    described.require_part(cfg, "tta", "its test-time augmentation", "Leave out --tta.")
    if cfg.get("default_scope") == "mmdet":
        _complete_for_detector(cfg)
    elif cfg.get("default_scope") == "mmpretrain":
        _complete_for_classifier(cfg)
    elif (
        cfg.get("default_scope") == "mmseg" and cfg.get("tta_model") and not cfg.get("tta_pipeline")
    ):
        cfg.tta_pipeline = _with_views(parts.innermost_dataset(cfg.test_dataloader)["pipeline"])
    if not cfg.get("tta_model") or not cfg.get("tta_pipeline"):
        raise ArgumentError(f"--tta needs tta_model and tta_pipeline, which {cfg.filename} lacks.")


def _complete_for_classifier(cfg: Config) -> None:
    """The mean of the scores of an image and its mirror image, as in mmpretrain's tools/test.py."""
    cfg.tta_model = cfg.get("tta_model") or {"type": "AverageClsScoreTTA"}
    if not cfg.get("tta_pipeline"):
        *steps, pack = parts.innermost_dataset(cfg.test_dataloader)["pipeline"]
        cfg.tta_pipeline = [*steps, {"type": "TestTimeAug", "transforms": [_flips(), [pack]]}]


def _complete_for_detector(cfg: Config) -> None:
    own = cfg.get("tta_model")
    if not own or (kind(own) == "DetTTAModel" and heads.draws_masks(cfg)):  # it would fail
        cfg.tta_model = {"type": _MODEL}
    if not cfg.get("tta_pipeline"):
        cfg.tta_pipeline = _with_views(parts.innermost_dataset(cfg.test_dataloader)["pipeline"])
    for step in nested_dicts(cfg.tta_pipeline):
        if "meta_keys" in step:  # without these, a flipped view would pass for an upright one
            step["meta_keys"] = tuple(dict.fromkeys((*step["meta_keys"], *_VIEW_KEYS)))


def _with_views(pipeline: list[Settings]) -> list[Settings]:
    loader, *steps = copy.deepcopy(pipeline)
    resizes = [index for index, step in enumerate(steps) if sizes.resized_by(step, 1)]
    if not resizes:
        steps.insert(0, {"type": "Resize", "scale_factor": 1.0, "keep_ratio": True})
    choices: list[list[Settings | None]] = [[step] for step in steps]
    last = resizes[-1] if resizes else 0
    choices[last] = [sizes.resized_by(steps[last], factor) for factor in _FACTORS]
    # Flipping comes first, so that any padding stays on the right.
    return [loader, {"type": "TestTimeAug", "transforms": [_flips(), *choices]}]


def _flips() -> list[Settings]:
    return [{"type": "RandomFlip", "prob": prob} for prob in (0.0, 1.0)]
