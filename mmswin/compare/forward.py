"""One image through a model, with an amount of work that does not depend on the weights.

An untrained two-stage detector proposes and keeps any number of boxes, and may compute no mask at
all. Here it always gets the numbers that its ``test_cfg`` allows, as in the Swin paper's figures.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn


class Size(NamedTuple):
    """An image's size. Width comes first, as in OpenMMLab's scales and the paper's 1280x800."""

    width: int
    height: int


@contextmanager
def inference(model: Any, size: Size) -> Iterator[Callable[[Tensor], Any]]:
    """Gives a function that takes one normalised image, ``[1, C, H, W]``, through ``model``."""
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        stack.enter_context(_evaluating(model))
        if _is_from(model, "mmdet.models.detectors"):
            for owner, method, replacement in _fixed_box_counts(model, size):
                stack.enter_context(_replaced(owner, method, replacement))
            yield lambda image: model.predict(image, [_sample(model, image)], rescale=False)
        elif _is_from(model, "mmseg.models.segmentors"):
            yield lambda image: model.encode_decode(image, [_metainfo(image)])
        else:
            yield model


def _is_from(model: nn.Module, package: str) -> bool:
    return any(kind.__module__.startswith(package) for kind in type(model).__mro__)


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:  # outermost first, since train() reaches the children
            if module.training != training:
                module.train(training)


@contextmanager
def _replaced(module: nn.Module, name: str, method: Callable[..., Any]) -> Iterator[None]:
    own = {key: value for key, value in vars(module).items() if key == name}
    vars(module)[name] = method
    try:
        yield
    finally:
        del vars(module)[name]
        vars(module).update(own)


def _metainfo(image: Tensor) -> dict[str, Any]:
    shapes = ("img_shape", "ori_shape", "pad_shape", "batch_input_shape")
    unchanged = {"scale_factor": (1.0, 1.0), "border": np.zeros(4, np.float32)}
    return dict.fromkeys(shapes, tuple(image.shape[2:])) | unchanged


def _sample(model: Any, image: Tensor) -> Any:
    sample = import_module("mmdet.structures").DetDataSample(metainfo=_metainfo(image))
    if getattr(model, "with_roi_head", False) and not model.with_rpn:  # Fast R-CNN
        size = Size(image.shape[3], image.shape[2])
        sample.proposals = _objects(1000, size, image.device)
    return sample


def _fixed_box_counts(model: Any, size: Size) -> Iterator[tuple[Any, str, Callable[..., Any]]]:
    """The methods whose boxes are to be replaced, each with its replacement."""
    for head, method, stage in (
        (getattr(model, "rpn_head", None), "predict", "rpn"),
        (getattr(model, "roi_head", None), "predict_bbox", "rcnn"),
    ):
        count = ((getattr(model, "test_cfg", None) or {}).get(stage) or {}).get("max_per_img")
        if count and hasattr(head, method):
            yield head, method, _with_box_count(count, size, getattr(head, method))


def _with_box_count(count: int, size: Size, predict: Callable[..., Any]) -> Callable[..., Any]:
    def replacement(*arguments: Any, **keywords: Any) -> Any:
        results = predict(*arguments, **keywords)
        # Sparse R-CNN's number is fixed already, and its results carry more than boxes.
        if any(set(found.keys()) - {"bboxes", "scores", "labels"} for found in results):
            return results
        return [_objects(count, size, found.scores.device) for found in results]

    return replacement


def _objects(count: int, size: Size, device: torch.device) -> Any:
    """Boxes all over the image, from a fiftieth to half of its sides."""
    from mmengine.structures import InstanceData

    draws = torch.rand(count, 4, generator=torch.Generator().manual_seed(0))
    sides = 0.02 * 25 ** draws[:, 2:]
    corner = draws[:, :2] * (1 - sides)
    return InstanceData(
        bboxes=torch.cat([corner, corner + sides], 1) * torch.tensor([*size, *size]),
        scores=torch.ones(count),
        labels=torch.zeros(count, dtype=torch.long),
    ).to(device)
