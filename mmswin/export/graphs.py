"""What is recorded of each kind of model, and what the result is compared with."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch.nn.functional as F
from torch import Tensor, nn

from mmswin.errors import ExportError
from mmswin.ops.tracing import smaller

TOLERANCE = 1e-3
# Above this, the tolerance grows with an output's largest value: float32 has no more digits.
_LARGE = 100.0

Axes = dict[str, tuple[str | None, ...]]


class Graph(nn.Module):
    """Any module from images to tensors. ``forward`` is what the file will compute."""

    task: ClassVar[str] = "features"

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        result = self.model(image)
        outputs = tuple(result) if isinstance(result, list | tuple) else (result,)
        if not outputs or not all(isinstance(each, Tensor) for each in outputs):
            raise ExportError(
                f"{type(self.model).__name__} must return a tensor or a sequence of tensors; got "
                f"a {type(result).__name__}. Wrap it in a module that picks the outputs."
            )
        return outputs

    def expected(self, image: Tensor) -> Sequence[Tensor]:
        """The same outputs, from the model's own way of predicting."""
        return self(image)

    def axes(self, outputs: Sequence[Tensor]) -> Axes:
        """Each output's name, and those of its axes. None stands for a fixed size."""
        named: Axes = {}
        for number, output in enumerate(outputs):
            if output.ndim == 4:
                named[f"map{number}"] = ("batch", None, f"height{number}", f"width{number}")
            else:
                named[f"output{number}"] = ("batch", None) if output.ndim == 2 else ()
        return named

    def describe(self) -> dict[str, Any]:
        """What the file's user must know besides the preprocessing."""
        return {}

    def variants(self) -> list[dict[str, float]]:
        """Values of this module's buffers to check the file with, besides its own."""
        return []

    def difference(self, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
        """The largest error. Raises ``Mismatch`` if that is too much."""
        largest = 0.0
        for ours, theirs in zip(actual, expected, strict=True):
            if ours.shape != theirs.shape:
                raise Mismatch(f"gives {list(ours.shape)} for {list(theirs.shape)}")
            error = (ours.double() - theirs.double()).abs().max().item()
            allowed = TOLERANCE * max(theirs.double().abs().max().item() / _LARGE, 1)
            if not error <= allowed:
                raise Mismatch(f"is wrong by {error:.2g}, where {allowed:.2g} is allowed")
            largest = max(largest, error)
        return largest


class Mismatch(Exception):
    """How a file's outputs differ from the model's, in words that follow "it"."""


class Classifier(Graph):
    task = "classification"

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        preprocessor = self.model.data_preprocessor
        if (multiple := getattr(preprocessor, "pad_size_divisor", 1)) > 1:
            image = pad_to_multiple(image, multiple, preprocessor.pad_value)
        return super().forward(image)

    def axes(self, outputs: Sequence[Tensor]) -> Axes:
        is_logits = [each.ndim for each in outputs] == [2] and self.model.with_head
        return {"logits": ("batch", None)} if is_logits else super().axes(outputs)


class Segmentor(Graph):
    """mmseg's whole-image inference, with the padding that its preprocessor may add."""

    task = "segmentation"

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        padded, head = self._padded(image), self.model.decode_head
        logits = head(self.model.extract_feat(padded))
        logits = F.interpolate(logits, padded.shape[2:], None, "bilinear", head.align_corners)
        return (logits if padded is image else logits[:, :, : image.shape[2], : image.shape[3]],)

    def expected(self, image: Tensor) -> Sequence[Tensor]:
        padded = self._padded(image)
        metas = [{"img_shape": padded.shape[2:]}] * len(image)
        return [self.model.encode_decode(padded, metas)[:, :, : image.shape[2], : image.shape[3]]]

    def axes(self, outputs: Sequence[Tensor]) -> Axes:
        return {"logits": ("batch", None, "height", "width")}

    def describe(self) -> dict[str, Any]:
        test, head = self.model.test_cfg or {}, self.model.decode_head
        described = {"threshold": head.threshold} if head.out_channels == 1 else {}
        if test.get("mode") == "slide":
            described["slide"] = {key: test[key] for key in ("crop_size", "stride")}
        return described

    def _padded(self, image: Tensor) -> Tensor:
        preprocessor = self.model.data_preprocessor
        padding = getattr(preprocessor, "test_cfg", None)
        if not padding:
            return image
        if padding.get("size") is None:
            return pad_to_multiple(image, padding["size_divisor"], preprocessor.pad_val)
        rows, columns = (
            least - smaller(side, least)
            for side, least in zip(image.shape[2:], padding["size"][-2:], strict=True)
        )
        return F.pad(image, (0, columns, 0, rows), value=preprocessor.pad_val)


def pad_to_multiple(image: Tensor, multiple: int, value: float) -> Tensor:
    rows, columns = (-side % multiple for side in image.shape[2:])
    return F.pad(image, (0, columns, 0, rows), value=value)
