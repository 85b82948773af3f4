"""Checking a backbone's arguments and bringing each into one form."""

import inspect
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from numbers import Integral, Real
from os import PathLike
from typing import Any, NamedTuple

from mmengine.logging import print_log
from mmengine.registry import MODELS, DefaultScope
from torch import nn

from mmswin.checkpoint.design import ABLATION_ARGUMENTS
from mmswin.checkpoint.saved_configs import MMPRETRAIN_SCOPES
from mmswin.errors import ArgumentError, UnknownArgumentError, did_you_mean, require_choice


class Sizes(NamedTuple):
    embed_dims: int
    depths: tuple[int, ...]
    num_heads: tuple[int, ...]


ARCHITECTURES = {
    "tiny": Sizes(96, (2, 2, 6, 2), (3, 6, 12, 24)),
    "small": Sizes(96, (2, 2, 18, 2), (3, 6, 12, 24)),
    "base": Sizes(128, (2, 2, 18, 2), (4, 8, 16, 32)),
    "large": Sizes(192, (2, 2, 18, 2), (6, 12, 24, 48)),
}

# What the authors' code, timm and mmpretrain call our arguments.
_OTHER_SPELLINGS = {
    "ape": "use_abs_pos_embed",
    "embed_dim": "embed_dims",
    "img_size": "pretrain_img_size",
    "in_chans": "in_channels",
    "norm_layer": "norm_cfg",
    "pad_small_map": "small_map",
    "use_checkpoint": "with_cp",
}
_RESNET_ARGUMENTS = {
    *("avg_down", "base_width", "contract_dilation", "dcn", "deep_stem", "depth", "dilations"),
    *("groups", "norm_eval", "num_stages", "stage_with_dcn", "stem_channels", "style"),
}
_DELETE_HINT = "add _delete_=True to the backbone's dict, so that the base config's is dropped"
_CLASSIFIER_HINT = (
    "To compute what mmpretrain's Swin does by default, set small_map='shrink', out_indices=(3,)."
)
_CHANNELS_FIRST_NAMES = ("BN", "SyncBN", "GN", "IN", "LN2d")
_CHANNELS_FIRST_NORMS = (
    *(nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm, nn.GroupNorm),
    *(nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d),
)


def reject_unknown(owner: str, unknown: Collection[str], known: Iterable[str]) -> None:
    """Refuse arguments that ``owner`` does not take, saying what each was probably meant to be."""
    if not unknown:
        return
    known = list(known)
    sentences = [f"{owner} does not take {', '.join(map(repr, unknown))}."]
    for name in unknown:
        if name in _OTHER_SPELLINGS:
            sentences.append(f" For {name!r}, use {_OTHER_SPELLINGS[name]!r}.")
        elif name not in _RESNET_ARGUMENTS | ABLATION_ARGUMENTS:
            sentences.append(did_you_mean(name, known))
    if not ABLATION_ARGUMENTS.isdisjoint(unknown):
        sentences.append(" The paper's ablations are arguments of mmswin.SwinTransformer only.")
    if leftovers := sorted(_RESNET_ARGUMENTS.intersection(unknown)):
        sentences.append(f" A ResNet takes {', '.join(map(repr, leftovers))}: {_DELETE_HINT}.")
    if "depth" in unknown:
        sentences.append(" A Swin's depth is set by 'arch' or 'depths'.")
    if "img_size" in unknown or "pad_small_map" in unknown:
        sentences.append(f" {_CLASSIFIER_HINT} Its pad_small_map=True is small_map='shift'.")
    raise UnknownArgumentError("".join(sentences))


def reject_unknown_of(swin: type, unknown: Collection[str]) -> None:
    """``reject_unknown`` for a class that hands its other arguments on to its bases."""
    known = (
        parameter.name
        for base in swin.__mro__
        if issubclass(base, nn.Module) and base is not nn.Module
        for parameter in inspect.signature(base).parameters.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    )
    reject_unknown(swin.__name__, unknown, known)


def reject_leftovers(backbone: type, unknown: Collection[str]) -> None:
    """``reject_unknown`` for a backbone that is no Swin, and so needs none of Swin's hints."""
    if unknown:
        known = inspect.signature(backbone).parameters.keys() - {"unknown"}
        raise UnknownArgumentError(
            f"{backbone.__name__} does not take {', '.join(map(repr, unknown))}."
            + "".join(did_you_mean(name, known) for name in unknown)
            + f" If that is left from another backbone, {_DELETE_HINT}."
        )


def require_arch_agrees(arch: str, named: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """Letting either side win would silently build the wrong model from an inherited value."""
    for name, value in given.items():
        if value != named[name]:
            raise ArgumentError(
                f"arch={arch!r} means {name}={named[name]}, but {name}={value} is given too. "
                "Give either arch or explicit sizes; set an inherited one to None."
            )


def reject_ablations(swin: type, given: Iterable[str]) -> None:
    reject_unknown(swin.__name__, sorted(ABLATION_ARGUMENTS.intersection(given)), ())


def check_defaults_suit_scope(out_indices: Any, small_map: str) -> None:
    """Warn if a detector's defaults are about to stand in for a classifier's."""
    scope = DefaultScope.get_current_instance()
    is_classifying = scope is not None and scope.scope_name in MMPRETRAIN_SCOPES
    if is_classifying and out_indices is None and small_map == "shift":
        _warn_once_of_defaults()


@cache
def _warn_once_of_defaults() -> None:
    print_log(
        "mmswin's Swin has a detector's defaults: it returns every stage, and shifts on a map no "
        f"larger than the window. {_CLASSIFIER_HINT} Setting out_indices silences this.",
        logger="current",
        level=logging.WARNING,
    )


def integer(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ArgumentError(f"{name} must be a whole number of at least {minimum}; got {value!r}.")
    return int(value)


def rate(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ArgumentError(f"{name} must be a number from 0 to 1; got {value!r}.")
    return float(value)


def positive(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not float(value) > 0:
        raise ArgumentError(f"{name} must be a positive number; got {value!r}.")
    return float(value)


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):  # the string 'False' would count as true
        raise ArgumentError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def choice(name: str, value: str, choices: Iterable[str]) -> str:
    require_choice(name, value, choices)
    return value


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def pair(name: str, value: Any) -> tuple[int, int]:
    """A size given as one number or as (height, width)."""
    values = [integer(name, item) for item in _as_tuple(value)]
    if len(values) not in (1, 2):
        raise ArgumentError(f"{name} must be one number or (height, width); got {value!r}.")
    return values[0], values[-1]


def per_stage(name: str, value: Any, stages: int, minimum: int = 1) -> tuple[int, ...]:
    """A setting given once for all stages or once for each."""
    values = _as_tuple(value) if isinstance(value, Iterable) else (value,) * stages
    if len(values) != stages:
        raise ArgumentError(f"{name} needs one value for each of {stages} stages; got {value!r}.")
    return tuple(integer(name, item, minimum) for item in values)


def _stage_indices(name: str, value: Any, stages: int) -> tuple[int, ...]:
    """Stage numbers in rising order; negative ones count from the end."""
    indices = _as_tuple(value)
    if not all(isinstance(index, Integral) and -stages <= int(index) < stages for index in indices):
        raise ArgumentError(
            f"{name} must hold stage numbers from 0 to {stages - 1}, or from {-stages} to -1; "
            f"got {value!r}."
        )
    return tuple(sorted({int(index) % stages for index in indices}))


def outputs(
    out_indices: Any, norm_indices: Any, stages: int
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The stages that give an output, and those among them whose output is normalised."""
    given = range(stages) if out_indices is None else out_indices
    out = _stage_indices("out_indices", given, stages)
    if not out:
        raise ArgumentError("out_indices is empty. Name at least one stage.")
    normed = out if norm_indices is None else _stage_indices("norm_indices", norm_indices, stages)
    return out, tuple(stage for stage in normed if stage in out)


def sizes(arch: str | None, embed_dims: Any, depths: Any, num_heads: Any) -> Sizes:
    """The widths and depths that ``arch`` or the explicit arguments give; Swin-T's by default."""
    if arch is not None:
        require_choice("arch", arch, ARCHITECTURES)
    named = ARCHITECTURES[arch or "tiny"]
    if depths is not None and not (isinstance(depths, Sequence) and depths):
        raise ArgumentError(f"depths must list the blocks of each stage; got {depths!r}.")
    depths = named.depths if depths is None else per_stage("depths", depths, len(depths))
    heads = _as_tuple(named.num_heads if num_heads is None else num_heads)
    chosen = Sizes(
        named.embed_dims if embed_dims is None else integer("embed_dims", embed_dims),
        depths,
        # As in mmdet, entries beyond the last stage are not used.
        per_stage("num_heads", heads[: len(depths)], len(depths)),
    )
    if arch is not None:
        require_arch_agrees(arch, named._asdict(), chosen._asdict())
    for stage, count in enumerate(chosen.num_heads):
        if (chosen.embed_dims << stage) % count:
            raise ArgumentError(
                f"Stage {stage} has {chosen.embed_dims << stage} channels, which its {count} heads "
                "do not divide. Change embed_dims or num_heads."
            )
    return chosen


def merge_strides(strides: Any, patch_size: tuple[int, int], stages: int) -> tuple[int, ...]:
    """The stride of each patch merging, from mmdet's ``strides``, whose first is the patch size."""
    if strides is None:
        return (2,) * (stages - 1)
    first, *rest = per_item = _as_tuple(strides) or (None,)
    if len(per_item) < stages or pair("strides", first) != patch_size:
        raise ArgumentError(
            f"strides must give the patch size {patch_size[0]} and then {stages - 1} merging "
            f"strides; got {strides!r}. Leave it out, or if it is a ResNet's, {_DELETE_HINT}."
        )
    return per_stage("strides", rest[: stages - 1], stages - 1)


def shifts(shift_size: Any, windows: tuple[int, ...], can_shift: bool) -> tuple[int, ...]:
    """The shift of every second block in each stage; half the window by default."""
    if shift_size is None:
        return tuple(window // 2 if can_shift else 0 for window in windows)
    values = per_stage("shift_size", shift_size, len(windows), minimum=0)
    if any(shift >= window for shift, window in zip(values, windows, strict=True)):
        raise ArgumentError(f"shift_size={shift_size!r} must be below window_size={windows}.")
    return values


def grid(pretrain_img_size: Any, patch_size: tuple[int, int], is_used: bool) -> tuple[int, int]:
    """The rows and columns of the absolute positions."""
    height, width = pair("pretrain_img_size", pretrain_img_size)
    rows, columns = height // patch_size[0], width // patch_size[1]
    if is_used and not (rows and columns):
        raise ArgumentError(f"pretrain_img_size={pretrain_img_size} is below one patch.")
    return rows, columns


def frozen_stages(value: Any, stages: int) -> int:
    if (count := integer("frozen_stages", value, minimum=-1)) > stages:
        raise ArgumentError(f"frozen_stages={value}, but there are {stages} stages.")
    return count


def init_cfg(given: Any, pretrained: object) -> Any:
    """The ``init_cfg`` that was given, or the one that ``pretrained`` is short for."""
    if pretrained is None:
        return given
    if given:
        raise ArgumentError(
            "Both pretrained and init_cfg name weights. Set one to None; in a config, "
            "model.backbone.init_cfg=None."
        )
    if not isinstance(pretrained, str | PathLike):
        raise ArgumentError(f"pretrained must be a checkpoint's path or URL; got {pretrained!r}.")
    return {"type": "Pretrained", "checkpoint": str(pretrained)}


def norm(norm_cfg: Mapping[str, Any], channels: int) -> nn.Module:
    """A norm over the last axis."""
    kind, options = _split_cfg("norm_cfg", norm_cfg)
    if not str(kind).startswith(_CHANNELS_FIRST_NAMES):
        layer = nn.LayerNorm if kind == "LN" else _find_layer("norm_cfg", kind)
        if not issubclass(layer, _CHANNELS_FIRST_NORMS):
            trainable = options.pop("requires_grad", True)
            return layer(channels, **{"eps": 1e-5, **options}).requires_grad_(trainable)
    raise ArgumentError(
        f"norm_cfg={dict(norm_cfg)} normalises channels-first maps, but Swin's tokens are "
        "channels-last. Use dict(type='LN'). If it is left from a ResNet, add _delete_=True to the "
        "backbone's dict."
    )


def activation(act_cfg: Mapping[str, Any]) -> nn.Module:
    kind, options = _split_cfg("act_cfg", act_cfg)
    return _find_layer("act_cfg", kind)(**options)


def _split_cfg(name: str, cfg: Any) -> tuple[Any, dict[str, Any]]:
    if not isinstance(cfg, Mapping) or "type" not in cfg:
        raise ArgumentError(f"{name} must be a dict with a 'type'; got {cfg!r}.")
    options = dict(cfg)
    return options.pop("type"), options


def _find_layer(name: str, kind: Any) -> Any:
    """The class behind a type: the current toolbox's if it has registered one, else torch's."""
    if isinstance(kind, type):
        return kind
    with MODELS.switch_scope_and_registry(None) as registry:
        found = registry.get(kind) or getattr(nn, kind, None)
    if not isinstance(found, type):
        raise ArgumentError(
            f"{name} names {kind!r}, which is neither a registered layer nor a class in torch.nn."
        )
    return found
