"""The memory that a large georeferenced scene adds to predicting and saving, and its time.

    python benchmarks/scenes.py [FORM ...]

The model is a threshold on a shrunken tile, so that reading, joining and writing are what is
measured. Each scene is a turned square of fields with no data around it. Added memory is the peak
above the process's size after a small scene. Needs Linux and rasterio.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from convert_memory import in_fresh_process

LIMIT = 300e6
TILES = {"tile": 1024, "tile_scale": 1 / 16}
_TILED = {"tiled": True, "blockxsize": 512, "blockysize": 512}
_PACKED = {"compress": "deflate", "zlevel": 1}
FORMS: dict[str, tuple[str, dict[str, Any], tuple[int, ...]]] = {  # suffix, layout, and sides
    "tiled": (".tif", _TILED | _PACKED, (7_500, 15_000, 30_000)),
    "striped": (".tif", _PACKED, (30_000,)),
    "16-bit": (".tif", _TILED | _PACKED | {"dtype": "uint16"}, (15_000,)),
    "16-bit-striped": (".tif", _PACKED | {"dtype": "uint16"}, (30_000,)),
    "png": (".png", _PACKED, (30_000,)),
    "jpeg": (".jpg", _PACKED, (15_000,)),
}
CONFIG = """
default_scope = "mmseg"
model = dict(
    type="EncoderDecoder",
    data_preprocessor=dict(type="SegDataPreProcessor", mean=[128] * 3, std=[64] * 3),
    backbone=dict(type="Pixels"),
    decode_head=dict(
        type="FCNHead", in_channels=3, channels=3, num_convs=0, concat_input=False, num_classes=3
    ),
    test_cfg=dict(mode="whole"),
)
pipeline = [dict(type="LoadImageFromFile"), dict(type="PackSegInputs")]
test_dataloader = dict(dataset=dict(type="BaseSegDataset", pipeline=pipeline))
"""


def write_scene(file: Path) -> None:
    """Of the form and side in its name."""
    name, side = file.stem.split("_")[0], int(file.stem.split("_")[1])
    form = {"height": side, "width": side, "count": 3, "dtype": "uint8", "nodata": 0}
    grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.4, 0.3, 4e5, 0.3, -0.4, 5e6)}
    form, plain = form | grid | FORMS[name][1], file.with_suffix(".tif")
    random, columns = np.random.default_rng(0), np.arange(side)
    with rasterio.Env(GDAL_CACHEMAX=2**27):
        with rasterio.open(plain, "w", **form) as scene:
            for top in range(0, side, 128):
                fields = random.integers(1, 256, (3, 1, side // 128 + 1)).repeat(128, axis=2)
                fields = fields[..., :side] * (
                    abs(columns - side / 2) + abs(top - side / 2) < 0.7 * side
                )
                rows = fields.astype(scene.dtypes[0]).repeat(min(128, side - top), axis=1)
                scene.write(rows, window=((top, top + rows.shape[1]), (0, side)))
        if plain != file:
            rasterio.shutil.copy(plain, file, **{"zlevel": 1} if name == "png" else {})
            plain.unlink()


def load_model(folder: Path) -> Any:
    import torch
    from mmseg.registry import MODELS

    import mmswin

    @MODELS.register_module()
    class Pixels(torch.nn.Module):
        def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
            return [images]

    brightest = {"weight": torch.eye(3)[..., None, None], "bias": torch.zeros(3)}
    state = {f"decode_head.conv_seg.{name}": value for name, value in brightest.items()}
    meta = {"dataset_meta": {"classes": ("blue", "green", "red")}}
    torch.save({"state_dict": state, "meta": meta}, folder / "model.pth")
    (folder / "model.py").write_text(CONFIG)
    return mmswin.load(folder / "model.pth", config=folder / "model.py", device="cpu")


def main(folder: Path, names: list[str]) -> int:
    from mmswin.bench.memory import watch_peak

    model, most = load_model(folder), 0
    write_scene(small := folder / "tiled_1500.tif")
    model.predict(small, **TILES).save(folder)
    print("| Form | Side | Added, MB | CPU seconds | Per gigapixel |\n|---|--:|--:|--:|--:|")
    for name in names:
        suffix, _, sides = FORMS[name]
        for side in sides:
            in_fresh_process(write_scene, file := folder / f"{name}_{side}{suffix}")
            peak, start = watch_peak("cpu"), time.process_time()
            model.predict(file, **TILES).save(folder)
            added, seconds = peak() or 0, time.process_time() - start
            file.unlink()
            most = max(most, added * (name != "jpeg"))  # which is decoded whole
            print(
                f"| {name} | {side:,} | {added / 1e6:.0f} | {seconds:.1f} "
                f"| {seconds / side**2 * 1e9:.0f} |",
                flush=True,
            )
    return int(most >= LIMIT)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(main(Path(name), sys.argv[1:] or list(FORMS)))
