"""Writing a pixel's attention as a picture and as JSON."""

from pathlib import Path
from typing import Any

from mmswin.equivariant.vit import EquivariantViT
from mmswin.errors import as_config_error
from mmswin.explain.attention import figure
from mmswin.explain.attention.patches import patch_views
from mmswin.explain.attention.sight import sight_at
from mmswin.explain.attention.views import window_views
from mmswin.explain.attention.weights import require_known_windows
from mmswin.files import make_folder
from mmswin.inference.options import PredictOptions
from mmswin.inference.predictor import Predictor
from mmswin.inference.raster import open_raster
from mmswin.inference.saving import write_json, writing_to
from mmswin.inference.sources import Input
from mmswin.inference.tiling import Tiler
from mmswin.wording import say


def write_attention(
    predictor: Predictor, image: Input, pixel: tuple[int, int], out: Path, options: PredictOptions
) -> Path:
    """Write ``NAME.X-Y.attention.png`` and ``.json`` for the pixel (X, Y). Returns the first."""
    (x, y), origin = pixel, image.origin
    picture = out / f"{origin.name}.{x}-{y}.attention.png"
    backbone: Any = getattr(predictor.module, "backbone", predictor.module)
    follow: Any
    draw: Any
    if isinstance(backbone, EquivariantViT):
        follow, draw = patch_views, figure.draw_patches
    else:
        require_known_windows(backbone)
        follow, draw = window_views, figure.draw_windows
    tiler = Tiler(predictor, options)
    make_folder(out, "--out")
    with writing_to(out), open_raster(image, predictor.pipeline, tiler) as raster:
        for note in raster.notes:
            say(f"{origin}: {note}")
        with as_config_error(f"The model of {predictor.trained.cfg.filename} cannot run"):
            views = follow(backbone, sight_at(predictor, raster, x, y))
        record = {"image": origin.path and str(origin.path), "x": x, "y": y}
        write_json(
            picture.with_suffix(".json"), {**record, "views": [v.as_record() for v in views]}
        )
        draw(raster, x, y, views, picture)
    return picture
