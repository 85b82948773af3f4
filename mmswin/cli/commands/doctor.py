"""``mmswin doctor``."""

import typer

from mmswin.errors import SetupError

PANEL = "Environment"
_COLOURS = {"ok": "green", "off": "yellow", "warn": "yellow", "broken": "red"}


def command() -> None:
    """Show versions, back ends and active repairs, and the remedy for what is broken."""
    from mmswin.cli.diagnosis import SECTIONS

    broken = []
    for title, examine in SECTIONS.items():
        for index, finding in enumerate(examine()):
            if index == 0:
                typer.secho(title, bold=True)
            state = typer.style(f"{finding.state:<7}", fg=_COLOURS[finding.state])
            typer.echo(f"  {state}{finding.name:<20}{finding.detail}")
            if finding.state == "broken":
                broken.append(finding.name)
    if broken:
        raise SetupError(f"Broken: {', '.join(broken)}. The remedies are above.")
