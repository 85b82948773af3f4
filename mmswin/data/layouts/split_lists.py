"""Text files that list a split's images, as VOC's and Darknet's do."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from mmswin.data.documents import read_lines
from mmswin.data.files import Listing, folded, image_stem, shared_start, split_named, stem, words
from mmswin.data.findings import Fault, Findings
from mmswin.data.options import UNSPLIT
from mmswin.wording import listed, shown

_LIST_WORDS = {"list", "set", "files", "images", "ids"}


def find_splits(
    listing: Listing, labels: Mapping[str, str], voc_lists: str, findings: Findings
) -> dict[str, str]:
    """Each labelled image's split, by its folder or by lists, which may leave it out.

    ``voc_lists`` is the folder in VOC's ImageSets whose lists are for these labels.
    """
    splits = {
        image: listing.given_split(label) or listing.split_of(image) or listing.split_of(label)
        for image, label in labels.items()
    }
    by_folder = set(splits.values()) - {UNSPLIT}
    if by_folder - {"train"} or any(map(listing.given_split, labels)):
        return splits
    label_files = set(labels.values())
    lists = [f for f in listing.ending_in(".txt") if f not in label_files and _is_list(stem(f))]
    own = [file for file in lists if folded(f"ImageSets/{voc_lists}/") in folded(file)]
    lists = own or [file for file in lists if not _is_for_a_voc_task(file)]
    # Darknet's and CVAT's one folder is called obj_train_data, whatever it holds.
    if not lists or (by_folder and all(split_named(stem(file)) == "train" for file in lists)):
        return splits

    listed_in: dict[str, str] = {}
    for file in sorted(lists, key=lambda file: split_named(stem(file)) != "train"):
        split = split_named(stem(file))
        for line, found in listed_images(listing, file, labels):
            if not found and split != "test":  # VOC's test labels are not public
                findings.add(Fault.MISSING_IMAGE, line, f"in {shown(file)}, but no labelled image")
            for image in found:
                if (first := listed_in.setdefault(image, split)) != split:
                    detail = f"in {first} and {split}; {first} has it"
                    findings.add(Fault.REPEATED_IMAGE, image, detail)
    findings.decide("Lists", f"{listed(lists)} name {len(listed_in):,} of {len(labels):,} images")
    return listed_in if "train" in listed_in.values() else splits | listed_in


def _is_list(name: str) -> bool:
    return len(set(words(name)) - _LIST_WORDS) == 1 and bool(split_named(name))


def _is_for_a_voc_task(file: str) -> bool:
    return folded(file).partition("imagesets/")[2].count("/") > 0


def listed_images(
    listing: Listing, file: str, images: Iterable[str]
) -> Iterator[tuple[str, list[str]]]:
    """Each line, and the images that it means: a name or a path, perhaps with more behind it."""
    by_name = defaultdict(list)
    for image in images:
        by_name[image_stem(image)].append(image)
    for _, line in read_lines(listing.root / file):
        path = line if image_stem(line) in by_name else line.split()[0]
        found = by_name.get(image_stem(path), [])
        if len(found) > 1:
            folders = folded(path).replace("\\", "/").split("/")[-2::-1]
            shared = [shared_start(folded(each).split("/")[-2::-1], folders) for each in found]
            found = [each for each, n in zip(found, shared, strict=True) if n == max(shared)]
        yield line, found
