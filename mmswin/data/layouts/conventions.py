"""What the mask values of well-known data sets mean. Their files' names give them away."""

import re

from mmswin.data.files import folded, stem
from mmswin.data.layouts.mask_classes import Clues

_VOC = [
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair"),
    *("cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
]
_CAMVID = [
    *("sky", "building", "pole", "road", "pavement", "tree", "sign", "fence", "car", "pedestrian"),
    "bicyclist",
]
# By label id, in the order of the train ids. The benchmark ignores the other label ids.
_CITYSCAPES = {
    7: "road",
    8: "sidewalk",
    11: "building",
    12: "wall",
    13: "fence",
    17: "pole",
    19: "traffic light",
    20: "traffic sign",
    21: "vegetation",
    22: "terrain",
    23: "sky",
    24: "person",
    25: "rider",
    26: "car",
    27: "truck",
    28: "bus",
    31: "train",
    32: "motorcycle",
    33: "bicycle",
}
_CITYSCAPES_NAME = r"_\d{6}_\d{6}_gt(fine|coarse)_"


def clues_of(mask: str, highest: int) -> Clues:
    """For a set with this mask among its files, and this value as its highest."""
    name, folders = folded(stem(mask)), folded(mask).split("/")[:-1]
    if re.match(r"ade_(train|val)_\d{8}", name):
        return Clues({n: str(n) for n in range(1, 151)}, "ADE20K's numbers", convention="ADE20K")
    if any(folder.startswith("segmentationclass") for folder in folders):
        is_voc = re.match(r"20(0[789]|1[012])_\d{6}", name)
        return Clues(_VOC if is_voc else None, "VOC's list", convention="VOC")
    if re.search(_CITYSCAPES_NAME + "labeltrainids$", name):
        return Clues(dict(enumerate(_CITYSCAPES.values())), "Cityscapes' train ids", [255])
    if re.search(_CITYSCAPES_NAME + "labelids$", name):
        others = [id for id in (*range(34), 255) if id not in _CITYSCAPES]
        return Clues({**_CITYSCAPES}, "Cityscapes' label ids", [*others])  # type: ignore[dict-item]
    is_camvid = re.match(r"(0001tp|0006r0|0016e5|seq05vd)_", name)
    if is_camvid and highest == len(_CAMVID) and folders and folders[-1].endswith("annot"):
        return Clues(dict(enumerate(_CAMVID)), "CamVid's list", [len(_CAMVID)])
    return Clues()


def first_instance_id(mask: str) -> int:
    """Cityscapes keeps the values below 1,000 for stuff and crowds."""
    return 1000 if re.search(_CITYSCAPES_NAME + "instanceids$", folded(stem(mask))) else 1
