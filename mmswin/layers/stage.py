"""One stage of the pyramid."""

from collections.abc import Iterable

from torch import Tensor, nn


class SwinStage(nn.Module):
    """Blocks at one resolution, then the merging that leads to the next stage, if there is one."""

    def __init__(self, blocks: Iterable[nn.Module], downsample: nn.Module | None) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)
        self.downsample = downsample

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The stage's own output, and the input of the next stage."""
        for block in self.blocks:
            x = block(x)
        return x, x if self.downsample is None else self.downsample(x)
