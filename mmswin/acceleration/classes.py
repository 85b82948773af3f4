"""Which of our classes stands in for which of a toolbox's."""

from collections.abc import Callable

from torch import nn

from mmswin.ops.overrides import Kind, watch

ACCELERATED: dict[type, type[nn.Module]] = {}


def accelerates(*skipped: str) -> Callable[[type[Kind]], type[Kind]]:
    """Register a class for exactly its last base. A subclass of that may compute something else.

    Besides ``forward``, it does the work of the ``skipped`` methods without calling them.
    """

    def register(kind: type[Kind]) -> type[Kind]:
        original = kind.__bases__[-1]
        ACCELERATED[original] = kind
        watch(kind, *skipped, overridden=original)
        return kind

    return register


def stock_class(module: nn.Module) -> type[nn.Module]:
    """The class that it had before ``accelerate``."""
    kind = type(module)
    return next((theirs for theirs, ours in ACCELERATED.items() if ours is kind), kind)
