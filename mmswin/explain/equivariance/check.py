"""The errors of a model's outputs, and the verdict on them."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from mmswin.equivariant import measure
from mmswin.equivariant.groups import Element, Group
from mmswin.equivariant.raster import square_group
from mmswin.errors import ArgumentError, as_config_error
from mmswin.explain.equivariance.subject import Subject, standardised

TOLERANCES = {"float64": 1e-10, "float32": 1e-4}


class Report(NamedTuple):
    group: Group
    part: str  # what the verdict is about
    dtype: str
    size: tuple[int, ...]
    tables: list[measure.Errors]

    def worst(self) -> tuple[float, Element, str]:
        """The largest error that interpolation does not explain, its element and its output."""
        exact = [
            (error, element, output)
            for table in self.tables
            for element, errors in table.values.items()
            for output, error in errors.items()
            if table.is_exact(element)
        ]
        return max(exact, key=lambda entry: np.nan_to_num(entry[0], nan=np.inf))

    def holds(self) -> bool:
        return self.worst()[0] < TOLERANCES[self.dtype]


def check(subject: Subject, pixels: Tensor, group: str | None = None) -> Report:
    """Test ``group``: by default the model's own, or D4 if it has none."""
    own = subject.group
    tested = Group.named(group, "--group") if group else own if len(own) > 1 else Group.named("D4")
    if len(tested) == 1:
        raise ArgumentError("--group C1 has nothing to test. Name a larger group, such as D4.")
    images, part = standardised(pixels), "model"
    with as_config_error(f"The model of {subject.cfg.filename} cannot run"):
        if subject.is_vit and tested <= own:
            tables = measure.vit_errors(subject.model, subject.backbone, images, tested)
        elif subject.is_classifier:
            tables = measure.classifier_errors(subject.model, images, tested)
        else:
            tables = [measure.pyramid_errors(subject.backbone, images, square_group(tested))]
            if subject.is_segmentor:
                logits = measure.map_errors("logits", subject.segment, pixels, tested)
                for element, errors in logits.values.items():
                    tables[0].values[element] |= errors
            else:
                part = "backbone"
    if not any(table.is_exact(element) for table in tables for element in table.values):
        raise ArgumentError(
            f"Every element of {tested} interpolates the image, so nothing exact can be said of a "
            "model that was not built for it. Choose a --group with a flip or a half turn."
        )
    dtype = str(subject.dtype).removeprefix("torch.")
    return Report(tested, part, dtype, tuple(pixels.shape[2:]), tables)
