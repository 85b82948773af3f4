"""``--weights``: what a run starts from."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from mmengine.config import Config
from mmengine.registry import DefaultScope

from mmswin.checkpoint import resnet
from mmswin.checkpoint.detect import NoSwinError, find_swin
from mmswin.checkpoint.read import Checkpoint, read_checkpoint
from mmswin.checkpoint.settings import backbone_arguments
from mmswin.config import parts
from mmswin.config.adaptation import heads, recipe
from mmswin.errors import as_config_error
from mmswin.runs import catalog
from mmswin.runs.config import load_config
from mmswin.runs.matching_heads import match
from mmswin.runs.sources import weights_in
from mmswin.runs.trained import build_model, stored_metainfo
from mmswin.settings import Settings, kind, nested_dicts, read_settings
from mmswin.wording import shown

NONE = "none"
_HOOK = "mmswin.MatchingHeadsHook"
# A recipe's own choices, whatever the weights' model had.
_KEPT = ("drop_path_rate", "frozen_stages", "out_indices", "norm_indices", "small_map", "init_cfg")
_BACKBONE = "model.backbone"


class WholeModel(NamedTuple):
    checkpoint: Checkpoint
    classes: tuple[str, ...]  # that it learned


def start_from(
    cfg: Config, source: str, options: Mapping[str, Any] | None = None
) -> WholeModel | None:
    """Make the config load a backbone or a whole model, whose heads ``match_heads`` then fits.

    ``options`` are the ``--cfg-options``, which may say what the weights do not show.
    """
    _drop_weights(cfg.model.backbone)
    cfg.load_from = cfg.model.backbone.init_cfg = None
    cfg.model.pop("pretrained", None)  # mmseg's older way
    cfg.model.pop("init_cfg", None)
    if cfg.get("custom_hooks"):
        cfg.custom_hooks = [hook for hook in cfg.custom_hooks if hook.get("type") != _HOOK]
    if source.lower() == NONE:
        start_afresh(cfg.model.backbone)
        return None
    shipped = source if catalog.is_config(source) else None
    name = os.fspath(weights_in(catalog.published_weights(shipped) if shipped else source))
    if os.path.exists(path := os.path.expanduser(name)):
        name = os.path.abspath(path)
    checkpoint = read_checkpoint(name)
    keys = checkpoint.model_tensors()
    is_whole = any(key.startswith(("backbone.", "module.backbone.")) for key in keys)
    if recipe.KEY in cfg:
        _follow(cfg, checkpoint, is_whole, options or {})
    if not is_whole:
        cfg.model.backbone.init_cfg = {"type": "Pretrained", "checkpoint": name}
        resnet.fit_settings(cfg.model.backbone, checkpoint)
        _normalise_as(cfg, checkpoint)
        return None
    configured = parts.dataset_metainfo(load_config(shipped)) if shipped else {}
    classes = stored_metainfo(checkpoint.meta, configured)["classes"] or ()
    cfg.load_from = name
    return WholeModel(checkpoint, tuple(map(str, classes)))


def match_heads(cfg: Config, whole: WholeModel) -> None:
    """After the ``--cfg-options``, which may replace the hooks."""
    cfg.custom_hooks = [*(cfg.get("custom_hooks") or ()), {"type": _HOOK, "classes": whole.classes}]


def start_afresh(backbone: Settings) -> None:
    """Random weights must not be frozen. mmdet's ResNets keep their statistics by default."""
    _drop_weights(backbone)
    for part in nested_dicts(backbone):
        if "frozen_stages" in part:
            part["frozen_stages"] = -1
        if "norm_eval" in part or "ResNe" in str(part.get("type")):
            part["norm_eval"] = False
        if part.get("requires_grad") is False:
            part["requires_grad"] = True


def _drop_weights(backbone: Settings) -> None:
    for part in nested_dicts(backbone):
        if any(each.get("checkpoint") for each in nested_dicts(part.get("init_cfg"))):
            part["init_cfg"] = None
        if part.get("pretrained"):
            part["pretrained"] = False if part["pretrained"] is True else None


def describe(cfg: Config, whole: WholeModel | None) -> str:
    """What will load. ``whole`` is the model that ``start_from`` gave."""
    if whole and cfg.get("load_from") == whole.checkpoint.name:
        with (
            DefaultScope.overwrite_default_scope(cfg.default_scope),
            as_config_error(f"Cannot build {cfg.filename}"),
        ):
            wanted = parts.dataset_metainfo(cfg).get("classes") or ()
            offered = whole.checkpoint.model_tensors()
            matched = match(cfg, build_model(cfg), offered, whole.classes, wanted)
        return f"from {shown(cfg.load_from)}: {matched}"
    if cfg.get("load_from"):
        return f"the whole model from {shown(cfg.load_from)}"
    if named := parts.named_weights(cfg.model):
        return f"the backbone from {'its library' if named == 'True' else shown(named)}"
    return "none, so it learns from scratch"


def _normalise_as(cfg: Config, checkpoint: Checkpoint) -> None:
    """An adapted config keeps its statistics, which may have been measured on its data."""
    stated, own = checkpoint.normalisation(), parts.preprocessor(cfg) or {}
    if stated and len(own.get("mean") or ()) == 3 and parts.RECORD not in cfg:
        own.pop("rgb_to_bgr", None)
        own.update(parts.in_toolbox_terms(cfg, stated))


def _follow(
    cfg: Config, checkpoint: Checkpoint, is_whole: bool, options: Mapping[str, Any]
) -> None:
    """A recipe takes the shape of any Swin, and the width of a model that it was trained into."""
    trained = read_settings(checkpoint.meta.get("cfg"))
    is_own = (trained.get(parts.RECORD) or {}).get("recipe")
    if is_own and trained["default_scope"] == cfg.default_scope and (width := heads.width(trained)):
        heads.set_width(cfg, width)
    backbone = cfg.model.backbone
    if kind(backbone) != "SwinTransformer" or backbone.get("arch") != "tiny":
        return
    try:
        weights = find_swin(checkpoint)
    except NoSwinError:  # which the backbone says best, when it loads them
        return
    shape = weights.architecture
    paths = ((*key.rpartition("."), value) for key, value in options.items())
    given = {name: value for parent, _, name, value in paths if parent == _BACKBONE}
    arguments = {k: v for k, v in backbone_arguments(weights, given).items() if k not in _KEPT}
    arguments.pop("in_channels", None)  # the data's
    if not is_whole:  # which says only what library wrote the file
        arguments.pop("pad_after_shift", None)
    kept = {key: backbone[key] for key in _KEPT if key in backbone}
    cfg.model.backbone = {"type": backbone.type + "V2" * (shape.version == 2), **arguments, **kept}
    first = cfg.model.get("decode_head") or cfg.model.get("head") or cfg.model.neck
    widths = [shape.embed_dims << stage for stage in range(len(shape.depths))]
    first.in_channels = widths[-1] if isinstance(first.in_channels, int) else widths
