"""Which of a new backbone's four stages stand in for an old backbone's maps, at what strides."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from mmswin.compare.presets import Preset
from mmswin.compare.probe import CannotSwapError, Map
from mmswin.settings import kind

PYRAMID = (4, 8, 16, 32)
# Their out_indices count the same four stages as the presets' do.
_FOUR_STAGED = ("ResNe", "Res2Net", "Swin", "DeiT")


class Stages(NamedTuple):
    used: tuple[int, ...]
    strides: tuple[int, ...] = PYRAMID  # of all four


def choose_stages(backbone: Mapping[str, Any], maps: Sequence[Map]) -> Stages:
    """The stages that give the same strides as the old backbone's ``maps``."""
    strides = [each.stride for each in maps]
    indices = backbone.get("out_indices")
    if any(name in kind(backbone) for name in _FOUR_STAGED) and isinstance(indices, list | tuple):
        used = sorted(index % 4 for index in indices)
    elif len(strides) == 4:
        used = [0, 1, 2, 3]
    else:  # the last map comes from the whole backbone, however fine it is
        used = [PYRAMID.index(stride) for stride in strides[:-1] if stride in PYRAMID] + [3]
    # A backbone that stops shrinking does so in its last stages.
    limit = strides[-1] if strides and strides[-1] >= 8 else 0
    stages = Stages(tuple(used), tuple(min(stride, limit) for stride in PYRAMID))
    if len(set(used)) < len(used) or [stages.strides[stage] for stage in used] != strides:
        raise CannotSwapError(
            f"its {kind(backbone)} gives maps at strides {', '.join(map(str, strides))}. A preset "
            "gives some of 4, 8, 16 and 32, or stops shrinking at 8 or 16"
        )
    return stages if used[-1] == 3 else Stages(stages.used)


def stage_arguments(preset: Preset, stages: Stages, scope: str) -> dict[str, Any]:
    """The arguments that make a preset give these stages, where its defaults would not."""
    arguments: dict[str, Any] = {}
    if stages.used != (0, 1, 2, 3):
        arguments["out_indices"] = stages.used
    steps = [after // before for before, after in pairwise(stages.strides)]
    if preset.is_resnet and stages.used[-1] < 3:  # a stage without a gradient would stop DDP
        count = stages.used[-1] + 1
        arguments |= {"num_stages": count, "strides": (1, *steps)[:count]}
        arguments["dilations"] = (1,) * count
    elif stages.strides != PYRAMID and preset.is_resnet:
        dilations = tuple(usual // own for usual, own in zip(PYRAMID, stages.strides, strict=True))
        arguments |= {"strides": (1, *steps), "dilations": dilations}
        if scope == "mmseg":
            arguments["contract_dilation"] = True
    elif stages.strides != PYRAMID:
        arguments["strides"] = (4, *steps)
    return arguments
