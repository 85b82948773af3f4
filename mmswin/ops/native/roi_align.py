"""``mmswin::roi_align``: RoIAlign with average pooling, each box from its level of a pyramid."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from mmswin.errors import ArgumentError
from mmswin.ops.native import library
from mmswin.ops.native.kernels import active_library, dense, sizes
from mmswin.ops.native.registration import Gradients, register

LEVELS = ("level0", "level1", "level2", "level3")


class RoIAlign(NamedTuple):
    """The result is ``[boxes, rows, columns, C]``. A box that is on no level gets zeros."""

    level0: Tensor  # [B, H, W, C]
    level1: Tensor | None
    level2: Tensor | None
    level3: Tensor | None
    rois: Tensor  # [boxes, 5]: an image's number and two corners; they get no gradient
    levels: Tensor  # [boxes]
    scales: Sequence[float]  # from the image to each level
    bins: Sequence[int]
    samples: int  # along a bin's side; 0 for one in each pixel
    aligned: bool

    def definition(self) -> Tensor:
        raise ArgumentError(
            "The native RoIAlign has no second derivative, so it refuses create_graph=True. Call "
            "mmswin.accelerate(model, enabled=False) first."
        )

    def shapes(self) -> tuple[Sequence[int], Sequence[int]]:
        return (self.rois.shape[0], *self.bins, self.level0.shape[3]), (0,)

    def flops(self) -> int:
        return 0

    def forward(self, out: Tensor, stash: Tensor | None) -> None:
        out[(self.levels < 0) | (self.levels >= len(self.scales))] = 0
        for level in range(len(self.scales)):
            self._run("roi_align", level, getattr(self, LEVELS[level]), out)

    def backward(self, grad: Tensor, stash: Tensor, gradients: Gradients) -> None:
        if LEVELS[0] in gradients:
            gradients[LEVELS[0]].zero_()
        for level, name in enumerate(LEVELS[: len(self.scales)]):
            if name in gradients:
                self._run("roi_align_backward", level, gradients[name], grad)

    def _run(self, kernel: str, level: int, x: Tensor, pooled: Tensor) -> None:
        batch, _, _, channels = sizes("a level", x, 4)
        boxes = sizes("levels", self.levels, 1)[0]
        rois = dense("rois", self.rois, (boxes, 5))
        chosen = (self.levels == level).nonzero().flatten().contiguous()
        images = self.rois[chosen, 0]
        if not ((images >= 0) & (images < batch)).all():
            raise ArgumentError(f"A box names an image that is not among the batch's {batch}.")
        active_library().run(
            kernel,
            library.RoiShape(*x.shape, *self.bins, self.samples, self.aligned),
            self.scales[level],
            dense("a level", x, x.shape),
            rois,
            chosen.data_ptr(),
            len(chosen),
            dense("the pooled boxes", pooled, (boxes, *self.bins, channels)),
        )


roi_align = register("roi_align", RoIAlign)
