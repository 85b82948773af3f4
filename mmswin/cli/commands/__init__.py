"""One thin module per command, named after it.

Each offers ``command`` (a function, or a ``typer.Typer`` of sub-commands) and ``PANEL``, its
heading in the help. Heavy imports go inside the function, so that ``--help`` stays quick.
"""
