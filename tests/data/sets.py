"""Small data sets whose right reading is known."""

import json

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 48, 32
# For each image: the class and box of each object.
OBJECTS = {
    "a": [("cat", [2, 4, 10, 8]), ("dog", [20, 10, 16, 12])],
    "b": [("dog", [4, 2, 12, 20])],
    "c": [("cat", [30, 16, 8, 8])],
}


def photo(seed=0, size=(WIDTH, HEIGHT)):
    return np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)


def exif(orientation):
    tags = Image.Exif()
    tags[274] = orientation
    return tags


def polygon(box):
    x, y, width, height = box
    return [x, y, x + width, y, x + width, y + height, x, y + height]


def filled(box):
    x, y, width, height = box
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[y : y + height, x : x + width] = 1
    return mask


def coco(stems="abc", names=("cat", "dog")):
    objects = [(at, *each) for at, stem in enumerate(stems, 1) for each in OBJECTS[stem]]
    return {
        "info": {},
        "images": [
            {"id": at, "file_name": f"{stem}.png", "width": WIDTH, "height": HEIGHT}
            for at, stem in enumerate(stems, 1)
        ],
        "categories": [{"id": at, "name": name} for at, name in enumerate(names, 1)],
        "annotations": [
            {
                "id": at,
                "image_id": image,
                "category_id": names.index(name) + 1,
                "bbox": list(box),
                "area": box[2] * box[3],
                "iscrowd": 0,
                "segmentation": [polygon(box)],
            }
            for at, (image, name, box) in enumerate(objects, 1)
        ],
    }


def write_coco(root, content=None, file="annotations.json", folder="images", stems="abc"):
    for stem in stems:
        save(root / folder / f"{stem}.png", photo(ord(stem)))
    (root / file).parent.mkdir(parents=True, exist_ok=True)
    (root / file).write_text(json.dumps(content or coco(stems)))
    return root


def labels(seed=0, classes=3):
    """Blocks of 8 pixels, with every class among them."""
    blocks = np.random.default_rng(seed).permutation(np.arange(24) % classes).reshape(4, 6)
    return blocks.repeat(8, 0).repeat(8, 1).astype(np.uint8)


def write_pairs(root, code=lambda x: x, classes=3, image="images/{}.png", mask="masks/{}.png"):
    """Four pairs, named 0 to 3. `code` turns labels into what is saved."""
    for seed in range(4):
        save(root / image.format(seed), photo(seed))
        save(root / mask.format(seed), code(labels(seed, classes)))
    return root


def write_folders(root, names=("cat", "dog"), count=5):
    for at, name in enumerate(names):
        for index in range(count):
            save(root / name / f"{index}.png", photo(100 * at + index))
    return root


def problems(dataset):
    return sorted((problem.fault.name, problem.file) for problem in dataset.findings.problems)


def contents(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}
