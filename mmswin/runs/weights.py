"""``--weights``: what a run starts from."""

import os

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
from mmswin.settings import kind, nested_dicts, read_settings
from mmswin.wording import shown

NONE = "none"
_HOOK = "mmswin.MatchingHeadsHook"
# A recipe's own choices, whatever the weights' model had.
_KEPT = ("drop_path_rate", "frozen_stages", "out_indices", "small_map", "init_cfg")


def start_from(cfg: Config, source: str) -> Checkpoint | None:
    """Make the config load a backbone or a whole model. Returns the latter."""
    cfg.load_from = cfg.model.backbone.init_cfg = None
    cfg.model.pop("pretrained", None)  # mmseg's older way
    cfg.model.pop("init_cfg", None)
    if cfg.get("custom_hooks"):
        cfg.custom_hooks = [hook for hook in cfg.custom_hooks if hook.get("type") != _HOOK]
    if source.lower() == NONE:
        return None
    shipped = source if catalog.is_config(source) else None
    name = os.fspath(weights_in(catalog.published_weights(shipped) if shipped else source))
    if os.path.exists(path := os.path.expanduser(name)):
        name = os.path.abspath(path)
    checkpoint = read_checkpoint(name)
    if recipe.KEY in cfg:
        _follow(cfg, checkpoint)
    if not any(
        key.startswith(("backbone.", "module.backbone.")) for key in checkpoint.model_tensors()
    ):
        cfg.model.backbone.init_cfg = {"type": "Pretrained", "checkpoint": name}
        resnet.fit_settings(cfg.model.backbone, checkpoint)
        _normalise_as(cfg, checkpoint)
        return None
    configured = parts.dataset_metainfo(load_config(shipped)) if shipped else {}
    classes = stored_metainfo(checkpoint.meta, configured)["classes"] or ()
    cfg.load_from = name
    hook = {"type": _HOOK, "classes": tuple(map(str, classes))}
    cfg.custom_hooks = [*(cfg.get("custom_hooks") or ()), hook]
    return checkpoint


def describe(cfg: Config, whole: Checkpoint | None) -> str:
    """What will load. ``whole`` is the model that ``start_from`` gave."""
    if whole and cfg.get("load_from") == whole.name:
        (hook,) = (each for each in cfg.custom_hooks if each.get("type") == _HOOK)
        with (
            DefaultScope.overwrite_default_scope(cfg.default_scope),
            as_config_error(f"Cannot build {cfg.filename}"),
        ):
            wanted = parts.dataset_metainfo(cfg).get("classes") or ()
            matched = match(cfg, build_model(cfg), whole.model_tensors(), hook["classes"], wanted)
        return f"from {shown(whole.name)}: {matched}"
    if cfg.get("load_from"):
        return f"the whole model from {shown(cfg.load_from)}"
    inits = nested_dicts([cfg.model.get("init_cfg"), cfg.model.get("backbone", {}).get("init_cfg")])
    named = next((each["checkpoint"] for each in inits if each.get("checkpoint")), None)
    if named := named or cfg.model.get("pretrained"):
        return f"the backbone from {shown(named)}"
    return "none, so it learns from scratch"


def _normalise_as(cfg: Config, checkpoint: Checkpoint) -> None:
    """An adapted config keeps its statistics, which may have been measured on its data."""
    stated, own = checkpoint.normalisation(), parts.preprocessor(cfg) or {}
    if stated and len(own.get("mean") or ()) == 3 and parts.RECORD not in cfg:
        own.pop("rgb_to_bgr", None)
        own.update(parts.in_toolbox_terms(cfg, stated))


def _follow(cfg: Config, checkpoint: Checkpoint) -> None:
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
    arguments = {k: v for k, v in backbone_arguments(weights, {}).items() if k not in _KEPT}
    arguments.pop("in_channels", None)  # the data's
    if arguments or shape.version == 2:
        kept = {key: backbone[key] for key in _KEPT if key in backbone}
        cfg.model.backbone = {
            "type": backbone.type + "V2" * (shape.version == 2),
            **arguments,
            **kept,
        }
        first = cfg.model.get("decode_head") or cfg.model.get("head") or cfg.model.neck
        widths = [shape.embed_dims << stage for stage in range(len(shape.depths))]
        first.in_channels = widths[-1] if isinstance(first.in_channels, int) else widths
