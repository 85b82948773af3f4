"""Does an equivariant Swin beat augmentation with little data? See docs/equivariant-swin.md.

python benchmarks/swin_study_eurosat.py EuroSAT_RGB --out work_dirs/swin_study

Each model tries the same changes in the same order, and keeps those that help it on the validation
split. Finished runs are kept, so the same command resumes. It uses one thread; start it several
times to use more cores.
"""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from eurosat import EuroSAT, accuracy, random_turns, train
from filelock import Timeout
from records import Result, mean_and_deviation, recorded
from torch import Tensor, nn

from mmswin.backbones import SwinTransformer
from mmswin.equivariant.swin import EquivariantSwin
from mmswin.errors import MMSwinError

PERCENT, RUNS = 10, 3
MODELS = {"equivariant": "D4", "augmented": "Ordinary, flips and turns", "plain": "Ordinary"}
_FITTING = {"fan_in": True, "patch_norm": False, "deviation": True}
_REGULARISED = {"shifts": True, "weight_decay": 0.5}
CHANGES: dict[str, dict[str, Any]] = {
    "Rate 3e-3, from 1e-3": {"lr": 3e-3},
    "Random shifts of up to 8 pixels": {"shifts": True},
    "Weights start at fan-in^-1/2, not 0.02": {"fan_in": True},
    "No norm in embedding and merging": {"patch_norm": False},
    "Pool the deviation as well as the mean": {"deviation": True},
    "Twice the fields at first, from patches of 8": {"coarse": True},
    "Weight decay 0.5, from 0.05": {"weight_decay": 0.5},
    "Stochastic depth 0.2, label smoothing 0.1": {"drop_path_rate": 0.2, "smoothing": 0.1},
    "Mixup": {"mixup": True},
    "Gradients clipped to length 1": {"clip": True},
    "A batch norm before the classifier": {"head_norm": True},
    "Changes 3 to 5 together, at 1e-3": {**_FITTING, "lr": 1e-3},
    "Changes 3 to 6 and 11, at 1e-3": {**_FITTING, "coarse": True, "head_norm": True, "lr": 1e-3},
    "Changes 1 to 5, 7 and 11": {**_FITTING, **_REGULARISED, "head_norm": True, "lr": 3e-3},
    "60 epochs, from 30": {"epochs": 60},
    "120 epochs, with shifts": {"epochs": 120, "shifts": True},
}


class Recipe(NamedTuple):
    epochs: int = 30
    lr: float = 1e-3
    weight_decay: float = 0.05
    smoothing: float = 0.0
    mixup: bool = False
    shifts: bool = False
    fan_in: bool = False
    patch_norm: bool = True
    deviation: bool = False
    coarse: bool = False
    drop_path_rate: float = 0.0
    clip: bool = False
    head_norm: bool = False


class Classifier(nn.Module):
    """About 70,000 parameters. An equivariant one is three times as wide, to match."""

    def __init__(self, equivariant: bool, recipe: Recipe, classes: int) -> None:
        super().__init__()
        width = (48 if equivariant else 16) * (2 if recipe.coarse else 1)
        first = 1 if recipe.coarse else 0
        self.backbone = (EquivariantSwin if equivariant else SwinTransformer)(
            embed_dims=width,
            patch_size=8 if recipe.coarse else 4,
            depths=(1, 2, 1)[first:],
            num_heads=(1, 2, 4)[first:],
            window_size=4,
            mlp_ratio=2,
            out_indices=-1,
            patch_norm=recipe.patch_norm,
            drop_path_rate=recipe.drop_path_rate,
        )
        self.orientations, self.deviation = 8 if equivariant else 1, recipe.deviation
        fields = self.backbone.out_channels[0] // self.orientations
        pooled = fields * (2 if recipe.deviation else 1)
        norm = nn.BatchNorm1d(pooled, affine=False) if recipe.head_norm else nn.Identity()
        self.head = nn.Sequential(norm, nn.Linear(pooled, classes))
        for name, weight in self.backbone.stages.named_parameters():
            if recipe.fan_in and weight.ndim > 1 and name.endswith("weight"):
                nn.init.normal_(weight, std=(weight.numel() / weight.shape[-2]) ** -0.5)

    def forward(self, images: Tensor) -> Tensor:
        fields = self.backbone(images)[0].unflatten(1, (self.orientations, -1))
        deviation, mean = torch.std_mean(fields, dim=(1, 3, 4))
        return self.head(torch.cat([mean, deviation], dim=1) if self.deviation else mean)


def random_shifts(images: Tensor) -> Tensor:
    size, padded = images.shape[-1], F.pad(images, (8, 8, 8, 8), mode="reflect")
    corners = torch.randint(17, (len(images), 2)).tolist()
    pairs = zip(padded, corners, strict=True)
    return torch.stack([x[:, top : top + size, left : left + size] for x, (top, left) in pairs])


class Study:
    def __init__(self, data: EuroSAT, out: Path) -> None:
        self.data, self.out = data, out

    def tune(self, model: str) -> tuple[Recipe, list[str]]:
        """The best recipe, and a cell for the start and for each change. Bold ones were kept."""
        recipe, best, cells = Recipe(), 0.0, []
        for change in [{}, *CHANGES.values()]:
            tried = recipe._replace(**change)
            result = self.run(model, tried, seed=0)
            cells.append(f"{result['validation']:.1f} ({result['train']:.0f})")
            if result["validation"] > best:
                recipe, best, cells[-1] = tried, result["validation"], f"**{cells[-1]}**"
        return recipe, cells

    def run(self, model: str, recipe: Recipe, seed: int) -> Result:
        changed = [f"{k}={v}" for k, v in recipe._asdict().items() if v != getattr(Recipe(), k)]
        name = "_".join([model, *changed, str(seed)])

        def augment(images: Tensor) -> Tensor:
            images = random_turns(images) if model == "augmented" else images
            return random_shifts(images) if recipe.shifts else images

        def measure() -> Result:
            splits = dict(
                zip(("train", "validation", "test"), self.data.splits(PERCENT), strict=True)
            )
            torch.manual_seed(seed)
            network = Classifier(model == "equivariant", recipe, self.data.classes)
            free = {f"backbone.{each}" for each in network.backbone.no_weight_decay()}
            names = ("epochs", "lr", "weight_decay", "smoothing", "mixup", "clip")
            options: dict[str, Any] = {each: getattr(recipe, each) for each in names}
            train(
                network, splits["train"], batch_size=32, undecayed=free, augment=augment, **options
            )
            scores = {split: accuracy(network, samples) for split, samples in splits.items()}
            print(
                f"{name}: {scores['train']:.1f}%, validation {scores['validation']:.1f}%",
                flush=True,
            )
            return {**scores, "parameters": sum(each.numel() for each in network.parameters())}

        settings = {**recipe._asdict(), "images": self.data.size}
        return recorded(self.out / "eurosat" / f"{name}.json", settings, measure)

    def column(self, model: str) -> list[str]:
        recipe, cells = self.tune(model)
        runs = [self.run(model, recipe, seed) for seed in range(RUNS)]
        score = mean_and_deviation([run["test"] for run in runs])
        return [*cells, score, f"{runs[0]['parameters']:,}", f"{runs[0]['cpu_seconds']:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("eurosat", type=Path, help="a folder with one folder of images per class")
    parser.add_argument("--out", type=Path, default=Path("work_dirs/swin_study"))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    study, columns = Study(EuroSAT(arguments.eurosat), arguments.out), {}
    for model in [*MODELS] * 2:  # the second pass finds what other processes have finished
        with suppress(Timeout):
            columns[model] = study.column(model)
    if len(columns) < len(MODELS):
        print("Other processes are on the remaining runs. The last one will write the results.")
        return
    changes = [f"{number}. {name}" for number, name in enumerate(CHANGES, 1)]
    labels = ["Start", *changes, f"**Test split**, {RUNS} runs", "Parameters", "CPU seconds a run"]
    rows = zip(
        ["", "---", *labels], *([MODELS[m], "--:", *columns[m]] for m in MODELS), strict=True
    )
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    (arguments.out / "eurosat.md").write_text(table, encoding="utf-8")
    print(f"\n{table}")


if __name__ == "__main__":
    try:
        main()
    except MMSwinError as error:
        raise SystemExit(f"error: {error}") from None
