"""The arguments that several commands share, in the forms that OpenMMLab's scripts accept."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

ConfigArgument = Annotated[
    str, typer.Argument(metavar="CONFIG", help="A config file, or a name from `mmswin list`.")
]
ConfigOrRecipeArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="CONFIG",
        help="A config file, or a name from `mmswin list`. Default: the fine-tuning recipe for the "
        "data's task.",
        show_default=False,
    ),
]
WorkDirOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="For logs and checkpoints. Default: work_dirs/CONFIG."),
]
CfgOptions = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY=VALUE...",
        help="Override settings, such as `train_dataloader.batch_size=4`. "
        "`data_root=DIR` moves the whole data set.",
    ),
]
LauncherOption = Annotated[
    str,
    typer.Option(
        metavar="NAME", help="What started the processes: pytorch (torchrun), slurm, mpi or none."
    ),
]
AmpOption = Annotated[
    str | None,
    typer.Option(
        metavar="[float16|bfloat16]",
        help="Mixed precision. By itself: float16 on a GPU, bfloat16 on a CPU.",
    ),
]
# torch.distributed.launch passes it; mmengine reads the rank from the environment.
LocalRankOption = Annotated[int, typer.Option("--local-rank", "--local_rank", hidden=True)]

_CHECKPOINT_SUFFIXES = (".pth", ".pt", ".ckpt")
_DTYPE = re.compile(r"auto|half|b?f(loat|p)?\d+")  # wrong ones too, so that they are named
_TURNS = re.compile(r"turns?|canonical", re.IGNORECASE)


def spell_out(arguments: Sequence[str]) -> list[str]:
    """Rewrite argparse habits that Typer lacks: ``--cfg-options A B``, and optional values."""
    spelled: list[str] = []
    arguments = [
        part
        for argument in arguments
        for part in (
            argument.split("=", 1) if argument.startswith("--cfg-options=") else [argument]
        )
    ]
    for index, argument in enumerate(arguments):
        follows_option = spelled[-2:-1] == ["--cfg-options"]
        if follows_option and "=" in argument and not argument.startswith("-"):
            spelled.append("--cfg-options")
        spelled.append(argument)
        following = "".join(arguments[index + 1 : index + 2])
        if argument == "--amp" and not _DTYPE.fullmatch(following):
            spelled.append("auto")
        if argument == "--tta" and not _TURNS.fullmatch(following):
            spelled.append("auto")
        if argument == "--resume":
            is_run = following.endswith(_CHECKPOINT_SUFFIXES) or os.path.isdir(following)
            is_run |= "/" in following and following[0] != "-" and not following.endswith(".py")
            if following != "auto" and not is_run:
                spelled.append("auto")
    return spelled


def format_metrics(metrics: Mapping[str, float]) -> str:
    return "  ".join(f"{name.rpartition('/')[2]} {value:.4g}" for name, value in metrics.items())
