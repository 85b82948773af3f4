"""One set of objects, written in each format. An object is a name and a box of whole pixels."""

import json
from xml.sax.saxutils import escape

import numpy as np

from mmswin.data.options import ReadOptions
from mmswin.data.reading import read_dataset
from tests.data import sets
from tests.data.sets import HEIGHT, OBJECTS, WIDTH, polygon, save


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def read(root, task=None, **options):
    return read_dataset(root, ReadOptions(**options), task)


def objects_of(dataset):
    return {
        sample.file.rpartition("/")[2].rpartition(".")[0]: [
            (each.name, [round(number, 2) for number in each.box]) for each in sample.instances
        ]
        for sample in dataset.samples
    }


def splits_of(dataset):
    return {s.file.rpartition("/")[2].rpartition(".")[0]: s.split for s in dataset.samples}


def names_in(objects):
    return sorted({name for found in objects.values() for name, _ in found})


def yolo_line(label, box):
    x, y, width, height = np.divide(box, [WIDTH, HEIGHT] * 2)
    return f"{label} {x + width / 2:.6f} {y + height / 2:.6f} {width:.6f} {height:.6f}\n"


def yolo_polygon_line(label, box):
    return f"{label} {' '.join(f'{n:.6f}' for n in np.divide(polygon(box), [WIDTH, HEIGHT] * 4))}\n"


def voc_object(name, corners, more=""):
    tags = ("xmin", "ymin", "xmax", "ymax")
    box = "".join(f"<{tag}>{number}</{tag}>" for tag, number in zip(tags, corners, strict=True))
    return f"<object>\n  <name>{escape(name)}</name>{more}\n  <bndbox>{box}</bndbox>\n</object>\n"


def voc_text(objects, image="", size=(WIDTH, HEIGHT)):
    sizes = "<size><width>{}</width><height>{}</height><depth></depth></size>".format(*size)
    start = '<?xml version="1.0" encoding="utf-8"?>\n<annotation verified="no">\n'
    return f"{start}<filename>{image}</filename>{sizes}\n{''.join(objects)}</annotation>\n"


def shape(name, points, kind="polygon", group=None, **more):
    points = np.reshape(points, (-1, 2)).tolist()
    return {"label": name, "points": points, "group_id": group, "shape_type": kind, **more}


def labelme_text(shapes, image=""):
    content = {"version": "5.4.1", "shapes": shapes, "imagePath": image, "imageData": None}
    return json.dumps(content | {"imageHeight": HEIGHT, "imageWidth": WIDTH}, indent=2)


def write_images(root, objects, folder="images"):
    for seed, stem in enumerate(objects):
        save(root / folder / f"{stem}.png", sets.photo(seed))


def write_yolo(root, objects=OBJECTS, folder="{}", names=None, line=yolo_line, listed=True):
    names = names or names_in(objects)
    write_images(root, objects, folder.format("images"))
    for stem, found in objects.items():
        text = "".join(line(names.index(name), box) for name, box in found)
        write(root / folder.format("labels") / f"{stem}.txt", text)
    if listed:
        write(root / "classes.txt", "\n".join(names) + "\n")
    return root


def write_yolo_polygons(root, objects=OBJECTS):
    write_yolo(root, objects, line=yolo_polygon_line, listed=False)
    write(root / "data.yaml", f"train: images\nnames: {json.dumps(names_in(objects))}\n")
    return root


def write_voc(root, objects=OBJECTS, images="JPEGImages"):
    write_images(root, objects, images)
    for stem, found in objects.items():
        entries = [voc_object(name, (x + 1, y + 1, x + w, y + h)) for name, (x, y, w, h) in found]
        write(root / "Annotations" / f"{stem}.xml", voc_text(entries, f"{stem}.png"))
    return root


def write_labelme(root, objects=OBJECTS):
    write_images(root, objects, "")
    for stem, found in objects.items():
        shapes = [shape(name, polygon(box)) for name, box in found]
        write(root / f"{stem}.json", labelme_text(shapes, f"{stem}.png"))
    return root


def write_dota(root, objects=OBJECTS):
    write_images(root, objects)
    for stem, found in objects.items():
        lines = [f"{' '.join(map(str, polygon(box)))} {name} 0\n" for name, box in found]
        write(root / "labelTxt" / f"{stem}.txt", "imagesource:Drawn\ngsd:null\n" + "".join(lines))
    return root


def write_coco(root, objects=OBJECTS):
    names = names_in(objects)
    write_images(root, objects)
    content = {
        "images": [{"id": stem, "file_name": f"{stem}.png"} for stem in objects],
        "categories": [{"id": id, "name": name} for id, name in enumerate(names)],
        "annotations": [
            {"image_id": stem, "category_id": names.index(name), "segmentation": [polygon(box)]}
            for stem, found in objects.items()
            for name, box in found
        ],
    }
    write(root / "annotations.json", json.dumps(content))
    return root


WITH_OUTLINES = {
    "coco": write_coco,
    "yolo polygons": write_yolo_polygons,
    "labelme": write_labelme,
    "dota": write_dota,
}
WRITERS = {"yolo": write_yolo, "voc": write_voc, **WITH_OUTLINES}
