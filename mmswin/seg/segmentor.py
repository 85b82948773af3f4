"""mmseg's segmentor, without the steps of inference that favour the top left corner."""

from itertools import product
from typing import Any

from mmseg.models.segmentors import EncoderDecoder
from torch import Tensor

from mmswin.equivariant.swin import EquivariantSwin
from mmswin.equivariant.swin.frames import frames_of
from mmswin.equivariant.turns import symmetric_starts
from mmswin.errors import ArgumentError
from mmswin.registry import MODELS
from mmswin.seg.heads import EquivariantHead


@MODELS.register_module()
class EquivariantEncoderDecoder(EncoderDecoder):
    """Refuses parts that would lose the symmetry, and places sliding windows symmetrically."""

    crop_starts = staticmethod(symmetric_starts)

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        backbone, head = self.backbone, self.decode_head
        if not (isinstance(backbone, EquivariantSwin) and isinstance(head, EquivariantHead)):
            raise ArgumentError(
                "EquivariantEncoderDecoder needs an EquivariantSwin and an equivariant decode_head."
                " For other parts, set model.type='EncoderDecoder'."
            )
        if backbone.output != "regular" or self.with_neck:
            raise ArgumentError(
                "An equivariant head takes the backbone's own maps. Set "
                "model.backbone.output='regular', and no neck."
            )
        for name, each in self.named_modules():
            if isinstance(each, EquivariantHead) and each.group != backbone.group:
                raise ArgumentError(
                    f"model.{name}.group is {each.group}, but the backbone's is {backbone.group}. "
                    "Set the same group in the backbone and every head."
                )
        if getattr(self.data_preprocessor, "test_cfg", None):
            raise ArgumentError(
                "model.data_preprocessor.test_cfg pads images at the bottom and right, so the "
                "prediction would not turn with them. Remove it: this model takes any size."
            )

    def slide_inference(self, inputs: Tensor, batch_img_metas: list[dict[str, Any]]) -> Tensor:
        crop, stride = self.test_cfg.crop_size, self.test_cfg.stride
        swaps_axes = len(frames_of(self.backbone.group).batches) > 1
        if swaps_axes and (crop[0] != crop[1] or stride[0] != stride[1]):
            raise ArgumentError(
                f"{self.backbone.group} swaps rows and columns, so model.test_cfg's crop_size and "
                f"stride must be square; got {crop} and {stride}."
            )
        if stride[0] > crop[0] or stride[1] > crop[1]:
            raise ArgumentError(f"model.test_cfg.stride={stride} leaves gaps between {crop} crops.")
        total = inputs.new_zeros(len(inputs), self.out_channels, *inputs.shape[2:])
        count = inputs.new_zeros(inputs.shape[2:])
        for top, left in product(*map(self.crop_starts, inputs.shape[2:], crop, stride)):
            place = (..., slice(top, top + crop[0]), slice(left, left + crop[1]))
            # A torch.Size is how the head knows a crop's shape from an image's.
            metas = [{**meta, "img_shape": inputs[place].shape[2:]} for meta in batch_img_metas]
            total[place] += self.encode_decode(inputs[place], metas)
            count[place] += 1
        return total / count
