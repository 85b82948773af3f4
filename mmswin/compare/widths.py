"""Making the neck and the heads take maps of other widths."""

from collections.abc import Iterator, Sequence
from typing import Any

from mmswin.settings import Settings, kind, nested_dicts


def first_neck(model: Settings) -> Settings | None:
    neck = model.get("neck")
    return neck[0] if isinstance(neck, list | tuple) and neck else neck or None


def drop_skipped_maps(neck: Settings) -> int:
    """Make a neck with a ``start_level`` take only the maps that it reads. Returns how many go."""
    # Others, such as NAS-FCOS's, also read their inputs at fixed places.
    skipped = neck.get("start_level", 0) if kind(neck) in ("FPN", "PAFPN") else 0
    if skipped:
        neck.update(start_level=0, in_channels=neck["in_channels"][skipped:])
        if neck.get("end_level", -1) > 0:
            neck["end_level"] -= skipped
    return skipped


def reads_every_map(model: Settings, count: int) -> bool:
    if neck := first_neck(model):
        takes_last_only = count > 1 and isinstance(neck.get("in_channels"), int)
        levels = neck.get("start_level", 0), neck.get("end_level", -1) % count
        return not takes_last_only and levels == (0, count - 1)
    read = {index % count for head in _readers(model) for index in _indices(head, count)}
    read |= {0 for head in _readers(model) if head.get("c1_in_channels")}
    return len(read) == count


def fit_neck(neck: Settings, old: Sequence[int], new: Sequence[int]) -> None:
    if kind(neck) == "SSDNeck":  # it passes the backbone's maps on, and then adds its own
        given = neck["out_channels"]
        neck["out_channels"] = type(given)([*new, *given[len(new) :]])
    _fit(neck, "in_channels", old, new)


def fit_heads(model: Settings, old: Sequence[int], new: Sequence[int]) -> None:
    """``old`` and ``new`` are the widths of what the heads are given, by the neck if any."""
    if list(old) == list(new):
        return
    for head in _readers(model):
        chosen, before = _indices(head, len(old)), head.get("in_channels")
        _fit(head, "in_channels", [old[i] for i in chosen], [new[i] for i in chosen])
        _fit(head, "c1_in_channels", old[:1], new[:1])  # DeepLabV3+ also reads the finest map
        if "roi_layer" in head:
            _fit(head, "out_channels", old, new)
        if head.get("num_convs") == 0 and head.get("channels") == before:
            head["channels"] = head["in_channels"]


def _indices(head: Settings, count: int) -> Sequence[int]:
    """Of the maps that a head reads. One width and no index is mmseg's default, the last map."""
    index = head.get("in_index")
    if index is None:
        return [-1] if isinstance(head.get("in_channels"), int) else range(count)
    return [index] if isinstance(index, int) else index


def _readers(model: Settings) -> Iterator[Settings]:
    """The heads, and those of their parts that read the maps themselves."""
    for heads in (part for name, part in model.items() if name.endswith("_head") and part):
        for head in heads if isinstance(heads, list | tuple) else [heads]:
            if "in_channels" in head:
                yield head
            elif "kernel_generate_head" in head:  # K-Net's later stages read this one's output
                yield head["kernel_generate_head"]
            else:
                yield from nested_dicts(head)


def _fit(part: Settings, key: str, old: Sequence[int], new: Sequence[int]) -> None:
    """Replace a setting that describes the maps: all of them, in either order, or the last."""
    given: Any = part.get(key)
    if isinstance(given, list | tuple):
        if len(given) == len(old):
            is_reversed = list(given) != list(old) and list(given) == list(old)[::-1]
            part[key] = type(given)(new[::-1] if is_reversed else new)
    elif given == old[-1]:
        part[key] = new[-1]
