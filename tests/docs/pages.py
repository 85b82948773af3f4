"""The manual's pages, and the commands, snippets, names and links in them."""

import re
import shlex
from functools import cache
from importlib import import_module
from pkgutil import resolve_name

import pytest
from markdown_it import MarkdownIt
from mmengine.registry import Registry

import mmswin.registry
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
# They need a toolbox, so configs name them in custom_imports.
CUSTOM_IMPORTS = [
    "mmswin.data.imagenet",
    "mmswin.det.htc",
    "mmswin.det.reppoints",
    "mmswin.runs.pretrained_head",
    "mmswin.seg",
]


def each_page(has=lambda page: True):
    pages = list(filter(has, PAGES))
    return pytest.mark.parametrize("page", pages, ids=[str(p.relative_to(ROOT)) for p in pages])


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page, *languages):
    """Fenced blocks. ``info`` is what follows the fence, such as "python notest"."""
    fenced = (token for token in _tokens(page) if token.type == "fence")
    return [block for block in fenced if block.info.partition(" ")[0] in languages]


def inline(page, *kinds):
    return [part for token in _tokens(page) for part in token.children or () if part.type in kinds]


def anchors(page):
    """As GitHub makes them from headings."""
    tokens = _tokens(page)
    headings = (tokens[n + 1].content for n, t in enumerate(tokens) if t.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings}


def commands(page):
    """The words of each command in a shell block, without the variables set in front of it."""
    found = []
    for block in blocks(page, "bash", "sh", "console"):
        lines = block.content.replace("\\\n", " ").splitlines()
        if block.info.startswith("console"):
            lines = [line[2:] for line in lines if line.startswith("$ ")]
        for command in (part for line in lines for part in line.split(" && ")):
            if words := shlex.split(re.sub(r"^(\w+=\S+ )+", "", command), comments=True):
                found.append(words)
    return found


def registered(name):
    """The class that ``type="mmswin.NAME"`` builds, or None."""
    for module in CUSTOM_IMPORTS:
        import_module(module)
    registries = (each for each in vars(mmswin.registry).values() if isinstance(each, Registry))
    for registry in registries:
        registry.import_from_location()
        if name in registry.module_dict:
            return registry.module_dict[name]
    return None


def resolve(dotted):
    """What a name such as ``mmswin.compat.activate`` stands for, in Python or in a config."""
    return registered(dotted.removeprefix("mmswin.")) or resolve_name(dotted)
