"""What lies beside YOLO's label files: the names of the classes, and the YAML's splits."""

import posixpath
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import NamedTuple

from mmswin.data import limits, names
from mmswin.data.documents import read_lines, read_text, read_yaml
from mmswin.data.files import Listing, folded, shared_start, split_named
from mmswin.data.findings import Fault, Findings
from mmswin.data.layouts.split_lists import listed_images
from mmswin.data.options import UNSPLIT, ReadOptions
from mmswin.errors import DataError
from mmswin.wording import counted, listed, shown

_Names = dict[int, str]


class Settings(NamedTuple):
    """One YAML."""

    file: str
    names: names.Legend | None
    paths: dict[str, list[str]]  # by split
    base: str
    has_keypoints: bool


def find(listing: Listing) -> list[Settings]:
    """The YAMLs that describe data, and not a model or a run. The shallowest come first."""
    given = list(listing.named.get("annotations", ()))
    found = []
    for file in given or sorted(listing.ending_in(".yaml", ".yml"), key=lambda f: f.count("/")):
        path = listing.root / file
        if given or re.search(
            r"""(?im)(^\s*|[{,]\s*)["']?(names|train)["']?\s*:""",
            read_text(path, limits.YAML_BYTES),
        ):
            content = read_yaml(path)
            keys = {folded(k): v for k, v in content.items()} if isinstance(content, dict) else {}
            paths = {
                split: [
                    each
                    for each in (value if isinstance(value, list) else [value])
                    if each and isinstance(each, str)
                ]
                for key, value in keys.items()
                if key.isalpha() and (split := split_named(key))
            }
            legend = keys.get("names")
            legend = (
                names.from_content(legend, shown(file)) if isinstance(legend, list | dict) else None
            )
            base = keys.get("path") if isinstance(keys.get("path"), str) else ""
            if legend or paths.get("train"):
                found.append(Settings(file, legend, paths, str(base), "kpt_shape" in keys))
            elif given:
                raise DataError(f"{shown(file)} has neither names nor train, as YOLO's YAML does.")
    return found


def splits(
    listing: Listing, settings: list[Settings], labels: Mapping[str, str], findings: Findings
) -> dict[str, str] | None:
    """Each image's split as the YAMLs give it; None if they give none, or flags choose instead."""
    if listing.named.keys() & {"image_dir", "label_dir"}:
        return None
    chosen: dict[str, str] = {}
    source = ""
    for each in settings:
        own = _splits_of(listing, each, labels, findings)
        if clash := next(
            (image for image in own if chosen.get(image, own[image]) != own[image]), None
        ):
            if each.file.count("/") == source.count("/"):
                raise DataError(
                    f"{shown(source)} puts {shown(clash)} into {chosen[clash] or 'train'}, and "
                    f"{shown(each.file)} into {own[clash] or 'train'}. Choose one with "
                    "--annotations."
                )
        elif own:
            chosen, source = chosen | own, source or each.file
    if not chosen:
        return None
    others = [image for image in labels if image not in chosen]
    # Roboflow's and users' YAMLs often leave out a split that has its folder.
    missing = {"val", "test"} - set(chosen.values())
    chosen |= {image: split for image in others if (split := listing.split_of(image)) in missing}
    for image in others:
        if image not in chosen and labels[image]:
            findings.add(
                Fault.UNUSED_FILE, labels[image], f"no split of {shown(source)} has its image"
            )
    left_out = len(listing.images) - len(chosen)
    more = f"; {counted(left_out, 'other image')} left out" * bool(left_out)
    findings.decide("Lists", f"the splits are those of {shown(source)}{more} (--image-dir)")
    return {image: chosen[image] for image in labels if image in chosen}


def _splits_of(
    listing: Listing, settings: Settings, labels: Collection[str], findings: Findings
) -> dict[str, str]:
    found = {
        split: {image for path in paths for image in _images_at(listing, settings, path, labels)}
        for split, paths in settings.paths.items()
    }
    train, val = found.get("train", set()), found.get("val", set())
    if not train:
        return {}
    if train <= val:  # which would validate on the training images
        train, val = val, set()
    for image in sorted(train & val):
        findings.add(Fault.REPEATED_IMAGE, image, "in train and val; val has it")
    return {
        **dict.fromkeys(found.get("test", ()), "test"),
        **dict.fromkeys(train, "train" if val else UNSPLIT),
        **dict.fromkeys(val, "val"),
    }


def _images_at(
    listing: Listing, settings: Settings, path: str, images: Collection[str]
) -> list[str]:
    """A path may be another machine's, so the longest end of it that exists here counts."""
    whole = folded(f"{settings.base}/{path}").replace("\\", "/")
    parts = [part for part in whole.split("/") if part not in ("", ".", "..")]
    is_list = whole.endswith(".txt")
    files = {folded(file): file for file in (listing.ending_in(".txt") if is_list else images)}
    split, home = (
        split_named(folded(path).replace("\\", "/")),
        folded(posixpath.dirname(settings.file)),
    )
    for start in range(len(parts) + (path.strip("./") == "")):
        end = "/".join(parts[start:])
        if split and split_named(end) != split:
            break
        # The YAML may also lie above the set, or in a folder beside it.
        for place in dict.fromkeys([posixpath.join(home, end), end]):
            if is_list and place in files:
                lines = listed_images(listing, files[place], images)
                return [image for _, found in lines for image in found]
            prefix = f"{place}/".lstrip("/").replace("//", "/")
            if found := [file for name, file in files.items() if name.startswith(prefix)]:
                return found
    return []


class Legends:
    """The names for each folder of labels, which may have a list of its own, in its own order."""

    def __init__(
        self,
        listing: Listing,
        settings: list[Settings],
        ids: set[int],
        options: ReadOptions,
        findings: Findings,
    ) -> None:
        self._findings, self._ids = findings, ids
        self._used: dict[str, _Names] = {}
        given = names.given_names(options.classes, listing.root) if options.classes else None
        self._yamls = {each.file: self._by_id(each.names) for each in settings if each.names}
        self._lists: dict[str, _Names] = {}
        if isinstance(given, dict) and ids & given.keys():
            self._yamls = {"--classes": self._by_id(given)}
            return
        for file in names.name_files(listing):
            if not file.lower().endswith((".yaml", ".yml")):
                self._read_list(listing, file)
        # Without names, a plain --classes gives them. With names, it chooses among them.
        is_unnamed = not self._yamls and not self._lists
        if isinstance(given, list) and is_unnamed and not set(given) <= set(map(str, ids)):
            self._yamls = {"--classes": self._by_id(given)}

    def _read_list(self, listing: Listing, file: str) -> None:
        try:
            legend = names.read_names(listing.root / file)
        except DataError:
            if self._yamls or not names.is_surely_names(file):
                return
            raise
        if isinstance(legend, dict) and not self._ids <= legend.keys():
            with suppress(DataError):  # the numbers belong to the names, as in "5 euro"
                if file.lower().endswith((".txt", ".names")):
                    legend = names.distinct(
                        [line for _, line in read_lines(listing.root / file)], file
                    )
        self._lists[file] = self._by_id(legend)

    @staticmethod
    def _by_id(legend: names.Legend) -> _Names:
        if isinstance(legend, list):
            return dict(enumerate(legend))
        by_id = {value: name for value, name in legend.items() if isinstance(value, int)}
        return dict(sorted(by_id.items())) or dict(enumerate(legend.values()))

    def nearest(self, folder: str) -> tuple[str, _Names]:
        """The source and the names. A YAML outranks a list that only misspells them."""
        nearest = [self._nearest(folder, each) for each in (self._yamls, self._lists) if each]
        source, legend = nearest[0] if nearest else ("", {id: str(id) for id in sorted(self._ids)})
        for other, rival in nearest[1:]:
            swaps = (
                rival.get(id) != name and name in rival.values() for id, name in legend.items()
            )
            alike = (
                get_close_matches(folded(name), [folded(rival.get(id, ""))])
                for id, name in legend.items()
            )
            if any(swaps) or not any(alike):
                raise self._conflict({source: legend, other: rival})
        self._used[source] = legend
        return source, legend

    def _nearest(self, folder: str, legends: dict[str, _Names]) -> tuple[str, _Names]:
        def closeness(file: str) -> tuple[int, int]:
            return shared_start(file.split("/")[:-1], folder.split("/")), -file.count("/")

        best = max(map(closeness, legends))
        tied = {file: legend for file, legend in legends.items() if closeness(file) == best}
        if len({tuple(legend.get(id) for id in self._ids) for legend in tied.values()}) > 1:
            raise self._conflict(tied)
        return next(iter(tied.items()))

    @staticmethod
    def _conflict(legends: dict[str, _Names]) -> DataError:
        lines = [f"  {shown(file)}: {names.spelled(legend)}" for file, legend in legends.items()]
        remedy = "Say which is right with --classes 0=NAME,1=NAME,..., or remove the other."
        return DataError("\n".join(["The classes are numbered in different ways:", *lines, remedy]))

    def declare(self) -> dict[str, object]:
        """The id of each class, once every folder has its names."""
        sources = listed(filter(None, self._used))
        story = f"from {sources}" if sources else "none found, so numbers serve (--classes)"
        self._findings.decide("Names", story)
        declared: dict[str, object] = {}
        for legend in self._used.values():
            for id, name in legend.items():
                declared.setdefault(name, id)
        return declared
