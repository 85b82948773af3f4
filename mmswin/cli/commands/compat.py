"""``mmswin compat enable`` and ``disable``."""

import typer

from mmswin.compat import startup_hook

PANEL = "Environment"
command = typer.Typer(
    no_args_is_help=True, help="Give stock mmdet and mmseg scripts and notebooks the repairs."
)


@command.command()
def enable() -> None:
    """Activate the repairs in every Python process of this environment."""
    startup_hook.enable()
    typer.echo(f"Enabled: wrote {startup_hook.path()}")


@command.command()
def disable() -> None:
    """Remove the start-up hook. The mmswin command itself does not need it."""
    was_enabled = startup_hook.is_enabled()
    startup_hook.disable()
    typer.echo(f"Disabled: deleted {startup_hook.path()}" if was_enabled else "It was not enabled.")
