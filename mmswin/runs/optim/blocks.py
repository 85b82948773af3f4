"""A backbone's repeated blocks, which are the unit of layer-wise decay and of sharding."""

import re

from torch import nn

# Swin's, a ViT's, and a ResNet's.
_BLOCK = re.compile(r"(stages\.\d+\.blocks|blocks|layers|layer\d)\.\d+")


def blocks_of(backbone: nn.Module) -> list[nn.Module]:
    return [module for name, module in backbone.named_modules() if _BLOCK.fullmatch(name)]


def steps_below_the_top(backbone: nn.Module) -> dict[nn.Parameter, int]:
    """For each parameter: 0 after the last block, 1 in it, and so on down to the embedding.

    A layer between two blocks, such as patch merging, counts with the block before it.
    """
    blocks = blocks_of(backbone)
    own = {each: len(blocks) - n for n, block in enumerate(blocks) for each in block.parameters()}
    steps, below = {}, len(blocks) + 1
    for parameter in backbone.parameters():
        steps[parameter] = below = own.get(parameter, 0 if below <= 1 else below)
    return steps
