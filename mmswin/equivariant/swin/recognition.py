"""The arguments of the equivariant Swin in a checkpoint.

One orientation's share of its weights has the shapes of an ordinary Swin. So that Swin is
recognised as any other, and the stored design says the rest.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

from torch import Tensor

from mmswin.checkpoint.architecture import BIAS_TABLE, FIRST_ATTENTION
from mmswin.checkpoint.design import DESIGN_KEY
from mmswin.checkpoint.detect import SwinWeights, find_swin
from mmswin.checkpoint.read import Checkpoint
from mmswin.checkpoint.saved_configs import saved_arguments
from mmswin.equivariant.groups import Group
from mmswin.equivariant.stored import Stored, read_design
from mmswin.equivariant.swin.centred import head_shares, offset_orbits
from mmswin.equivariant.swin.weights import GROUP_LINEAR, Design


class RecognisedSwin(NamedTuple):
    design: Design
    orientation: SwinWeights  # with a centred attention's bias left blank
    cross_weights: bool

    def arguments(self, of_orientation: Mapping[str, Any]) -> dict[str, Any]:
        """From those of the ordinary Swin that ``orientation`` is."""
        design, sizes = self.design, self.orientation.architecture
        copies = 1 if design.lift else len(Group.named(design.group))
        head_copies = 1 if design.attention == "coupled" else copies
        chosen = {
            "output": saved_arguments(self.orientation).get("output", "regular"),
            "attention": design.attention,
            "lift": design.lift,
            "cross_weights": self.cross_weights,
            "norm": design.norm,
        }
        usual = {"output": "regular", "attention": "oriented", "lift": False}
        usual |= {"cross_weights": not design.lift, "norm": "slice" if design.lift else "joint"}
        return {
            "group": design.group,
            **{name: value for name, value in chosen.items() if value != usual[name]},
            **of_orientation,
            "embed_dims": sizes.embed_dims * copies,
            "num_heads": tuple(heads * head_copies for heads in sizes.num_heads),
        }


def recognise(checkpoint: Checkpoint, stored: Stored) -> RecognisedSwin:
    design = read_design(checkpoint.name, stored.tensors[DESIGN_KEY], Design, "EquivariantSwin")
    tensors = {
        stored.prefix + key: _of_one_orientation(key, value, design)
        for key, value in stored.tensors.items()
        if key != DESIGN_KEY
    }
    orientation = find_swin(replace(checkpoint, content=stored.others | tensors), stored.prefix)
    mixes = len(stored.tensors[FIRST_ATTENTION + "qkv.weight"]) > 1
    return RecognisedSwin(design, replace(orientation, checkpoint=checkpoint), mixes)


def _of_one_orientation(key: str, value: Tensor, design: Design) -> Tensor:
    if GROUP_LINEAR.fullmatch(key):
        return value[0]
    if not key.endswith(BIAS_TABLE) or design.attention == "oriented":
        return value
    # A centred attention has one row for each orbit of offsets.
    group = Group.named(design.group)
    window = next(side for side in count(1) if offset_orbits(group, side).max() + 1 >= len(value))
    heads = value.shape[1] // len(head_shares(group, design.attention))
    return value.new_zeros((2 * window - 1) ** 2, heads)
