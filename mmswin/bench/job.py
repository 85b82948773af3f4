"""What one process is told, and the inputs that every contender shares."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmswin.backbones import SwinTransformer
from mmswin.bench.plan import Plan, Workload


class Job(NamedTuple):
    """A workload under a plan, with a folder for what outlives a process."""

    plan: Plan
    workload: Workload
    folder: Path

    def file(self, name: str) -> Path:
        """A place for something that holds for this workload alone."""
        return self.folder / "-".join([*map(str, self.workload), name])

    def image(self) -> Tensor:
        generator = torch.Generator().manual_seed(0)
        return torch.randn(self.workload.shape, generator=generator).to(self.plan.device)

    def swin_arguments(self) -> dict[str, Any]:
        """What our Swin, mmdet's, mmseg's and timm's have in common."""
        return {"depths": self.plan.depths, "num_heads": self.plan.num_heads, "drop_path_rate": 0.0}

    def swin(self, **options: Any) -> SwinTransformer:
        """Our backbone, not yet with the shared weights."""
        return SwinTransformer(embed_dims=self.plan.embed_dims, **self.swin_arguments(), **options)

    def weights(self) -> dict[str, Tensor]:
        """Random weights under our names, the same in every process.

        Every tensor has values that matter: fresh norms and zero biases would hide a mismatch.
        """
        generator = torch.Generator().manual_seed(1)
        with torch.device("meta"):
            parameters = self.swin().named_parameters()
        return {name: random_weight(name, like, generator) for name, like in parameters}

    def autocast(self) -> AbstractContextManager[object]:
        if self.plan.dtype == "float32":
            return nullcontext()
        return torch.autocast(torch.device(self.plan.device).type, getattr(torch, self.plan.dtype))

    def synchronise(self) -> None:
        if self.plan.device != "cpu":
            torch.cuda.synchronize(self.plan.device)


def random_weight(name: str, like: Tensor, generator: torch.Generator) -> Tensor:
    """Values for the parameter of this name and shape, at a scale that keeps activations near 1."""
    spread = (3 / like[0].numel()) ** 0.5 if like.ndim > 1 and "table" not in name else 0.5
    centre = float(like.ndim == 1 and name.endswith("weight"))
    return torch.empty(like.shape).uniform_(centre - spread, centre + spread, generator=generator)
