"""The ``mmswin`` command."""

import io
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

import mmswin.compat
from mmswin import distributions
from mmswin.cli import commands, console
from mmswin.cli.options import spell_out
from mmswin.errors import MMSwinError, reporting_full_disk
from mmswin.wording import CALLER

_PANEL_ORDER = ("Run", "Checkpoints", "Environment")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. A user's mistake ends in a message instead of a traceback."""
    mmswin.compat.activate()
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that its encoding lacks
    arguments = spell_out(sys.argv[1:] if arguments is None else arguments)
    rank = console.rank_in_run(arguments)
    caller = CALLER.set("command")
    try:
        with console.only_rank_zero_prints(rank), reporting_full_disk():
            _build_app()(args=arguments, prog_name="mmswin")
    except (MMSwinError, ModuleNotFoundError) as error:
        message = str(error) if isinstance(error, MMSwinError) else distributions.explain(error)
        if not message or os.environ.get("MMSWIN_TRACEBACK"):
            raise
        sys.stdout.flush()
        where = f"In rank {rank}: " if rank else ""
        typer.echo(f"{typer.style('error:', fg='red', bold=True)} {where}{message}", err=True)
        sys.exit(1)
    finally:
        CALLER.reset(caller)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"mmswin {mmswin.__version__}")
        raise typer.Exit


def _overview(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """The Swin Transformer backbone for OpenMMLab. Start with `mmswin demo`."""


def _build_app() -> typer.Typer:
    app = typer.Typer(
        callback=_overview,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    modules = {
        found.name.replace("_", "-"): import_module(f"{commands.__name__}.{found.name}")
        for found in pkgutil.iter_modules(commands.__path__)
    }
    for name, module in sorted(modules.items(), key=lambda item: _PANEL_ORDER.index(item[1].PANEL)):
        if isinstance(module.command, typer.Typer):
            app.add_typer(module.command, name=name, rich_help_panel=module.PANEL)
        else:
            settings = getattr(module, "CONTEXT_SETTINGS", None)
            app.command(name, rich_help_panel=module.PANEL, context_settings=settings)(
                module.command
            )
    return app
