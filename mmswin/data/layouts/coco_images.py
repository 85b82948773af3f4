"""Finding the images that a COCO file or a table names. Each tool writes names in its own way."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from urllib.parse import unquote

from mmswin.data.files import IMAGE_WORDS, Listing, folded, is_mask_folder, shared_start, words
from mmswin.errors import DataError
from mmswin.wording import listed, shown


class ImageFinder:
    """Names that share a folder in the JSON are looked for in one folder of the data set.

    Searching name by name would take ``train/1.jpg`` for a lost ``val/1.jpg``.
    """

    def __init__(self, listing: Listing) -> None:
        self._places: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._splits: dict[str, str] = {}
        for file in listing.under("image_dir", listing.images):
            folder, _, name = file.rpartition("/")
            self._places[folded(name)].append((folder, file))
            if folder not in self._splits:
                self._splits[folder] = listing.split_of(file)

    def find(self, names: Sequence[str], json_file: str, split: str) -> list[str | None]:
        stated = [name.replace("\\", "/").rpartition("/") for name in names]
        places = [self._places_of(name) for _, _, name in stated]
        holders: dict[str, Counter[str]] = defaultdict(Counter)
        for (stated_folder, _, _), found in zip(stated, places, strict=True):
            holders[stated_folder].update({folder for folder, _ in found})
        chosen = {
            stated_folder: _best_folders(stated_folder, counts, json_file, split, self._splits)
            for stated_folder, counts in holders.items()
        }
        return [
            _pick(
                name, [file for folder, file in found if folder in chosen[stated_folder]], json_file
            )
            for (stated_folder, _, name), found in zip(stated, places, strict=True)
        ]

    def _places_of(self, name: str) -> list[tuple[str, str]]:
        return self._places.get(folded(name)) or self._places.get(folded(unquote(name)), [])


def _best_folders(
    stated: str, counts: Counter[str], json_file: str, split: str, splits: Mapping[str, str]
) -> set[str]:
    """The folders that suit best. Several do where images lie in subfolders that the JSON omits."""
    own_folder = posixpath.dirname(json_file)

    def suitability(folder: str) -> tuple[int, ...]:
        parts = folded(folder).split("/")
        return (
            shared_start(parts[::-1], folded(stated).split("/")[::-1]) if stated else 0,
            not is_mask_folder(folder),
            {split: 2, "": 1}.get(splits[folder], 0),
            shared_start(folder.split("/"), own_folder.split("/")) if own_folder else 0,
            not IMAGE_WORDS.isdisjoint(words(folder)) or folder == own_folder,
        )

    holders = defaultdict(list)
    for folder in counts:
        holders[suitability(folder)].append(folder)
    totals = {rank: sum(counts[folder] for folder in folders) for rank, folders in holders.items()}
    # A few strays of the same name must not outrank the folder that has nearly all.
    likely = [rank for rank, total in totals.items() if 4 * total >= max(counts.values())]
    best = max(likely, default=())
    is_unsplit = not split and not stated  # one JSON may cover train/ and val/
    return {
        folder
        for rank in holders
        for folder in holders[rank]
        if rank == best or (is_unsplit and splits[folder] and rank[1] and best[2] == 0)
    }


def _pick(name: str, files: list[str], json_file: str) -> str | None:
    if len(files) > 1:
        files = [file for file in files if posixpath.basename(file) == name] or files
    if len(files) > 1:
        raise DataError(
            f"{shown(json_file)} names {shown(name)}, which could be any of {listed(files)}. Name "
            "the right folder with --image-dir."
        )
    return files[0] if files else None
