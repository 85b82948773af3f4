"""A layout: a table of names that can be read in both directions.

In a name, ``{i}`` is the stage, ``{j}`` the block and ``{p}`` is ``weight`` or ``bias``. A library
that counts stages differently writes ``{i+1}`` or ``{2i+1}``. A name that starts with ``../`` lies
beside the backbone, in the model around it. Where several rules give one of our names, all are read
and the first is written.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from torch import Tensor

from mmswin.checkpoint.formats.transforms import UNCHANGED, Transform

Names = str | tuple[str, ...]
Fields = dict[str, str]

# Our names, which are OpenMMLab's.
BLOCK = "stages.{i}.blocks.{j}."
ATTENTION = BLOCK + "attn.w_msa."
MERGING = "stages.{i}.downsample."

_FIELD = re.compile(r"\{(\d*)([ijp])(?:\+(\d+))?\}")


class Rule(NamedTuple):
    """Our name for a tensor, or for several that belong together, and theirs."""

    ours: Names
    theirs: Names
    transform: Transform = UNCHANGED
    version: int | None = None  # the only version of Swin that the rule holds for


@dataclass(frozen=True)
class Layout:
    """How one library names and arranges Swin's tensors, and how it computes with them."""

    library: str  # as `mmswin convert --to` spells it
    title: str
    rules: tuple[Rule, ...]
    trunk: tuple[str, ...]  # every key that starts like this takes part in the backbone's forward
    classifier_small_map: str = "shrink"
    pad_after_shift: bool = False

    def their_name(self, key: str, version: int) -> str | None:
        """What the library calls our ``key``: the first of its names, if it splits the tensor."""
        for rule in self._rules(version):
            for pattern in _names(rule.ours):
                if (fields := _match(pattern, key)) is not None:
                    return _fill(_names(rule.theirs)[0], fields)
        return None

    def count_known(self, keys: Iterable[str], version: int) -> int:
        patterns = [name for rule in self._rules(version) for name in _names(rule.theirs)]
        return sum(any(_match(pattern, key) is not None for pattern in patterns) for key in keys)

    def read(
        self, tensors: Mapping[str, Tensor], version: int
    ) -> tuple[dict[str, Tensor], list[str]]:
        """Their tensors in our names and arrangement, and the keys that have no rule."""
        return self._translate(tensors, version, reading=True)

    def write(
        self, tensors: Mapping[str, Tensor], version: int
    ) -> tuple[dict[str, Tensor], list[str]]:
        """The reverse of ``read``."""
        return self._translate(tensors, version, reading=False)

    def _rules(self, version: int) -> Iterator[Rule]:
        return (rule for rule in self.rules if rule.version in (None, version))

    def _translate(
        self, tensors: Mapping[str, Tensor], version: int, *, reading: bool
    ) -> tuple[dict[str, Tensor], list[str]]:
        left = dict(tensors)
        translated: dict[str, Tensor] = {}
        steps = [
            (_names(rule.theirs), _names(rule.ours), rule.transform.read)
            if reading
            else (_names(rule.ours), _names(rule.theirs), rule.transform.write)
            for rule in self._rules(version)
        ]
        for key in tensors:
            for sources, targets, transform in steps:
                if (fields := _match(sources[0], key)) is None:
                    continue
                keys = [_fill(pattern, fields) for pattern in sources]
                names = [_fill(pattern, fields) for pattern in targets]
                if all(source in left for source in keys) and names[0] not in translated:
                    translated.update(zip(names, transform(*map(left.pop, keys)), strict=True))
                    break
        return translated, list(left)


def respell(rules: Iterable[Rule], replacements: Mapping[str, str]) -> tuple[Rule, ...]:
    """The rules with parts of the library's names replaced, for a variant of its layout."""

    def replaced(name: str) -> str:
        for old, new in replacements.items():
            name = name.replace(old, new)
        return name

    return tuple(rule._replace(theirs=tuple(map(replaced, _names(rule.theirs)))) for rule in rules)


def _names(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names


@cache
def _regex(pattern: str) -> re.Pattern[str]:
    def group(field: re.Match[str]) -> str:
        return "(weight|bias)" if field[2] == "p" else "(0|[1-9][0-9]{0,3})"

    return re.compile(_FIELD.sub(group, pattern.replace(".", r"\.")))


def _match(pattern: str, key: str) -> Fields | None:
    if not (found := _regex(pattern).fullmatch(key)):
        return None
    fields = {}
    for (scale, name, offset), text in zip(_FIELD.findall(pattern), found.groups(), strict=True):
        if name != "p":
            number, remainder = divmod(int(text) - int(offset or 0), int(scale or 1))
            if number < 0 or remainder:
                return None
            text = str(number)
        fields[name] = text
    return fields


def _fill(pattern: str, fields: Fields) -> str:
    def text(field: re.Match[str]) -> str:
        scale, name, offset = field.groups()
        if name == "p":
            return fields[name]
        return str(int(scale or 1) * int(fields[name]) + int(offset or 0))

    return _FIELD.sub(text, pattern)
