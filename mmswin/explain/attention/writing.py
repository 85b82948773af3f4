"""Writing a pixel's attention as a picture and as JSON."""

from collections.abc import Callable
from pathlib import Path

from mmswin.explain.attention import figure
from mmswin.explain.attention.views import views_at
from mmswin.explain.attention.weights import require_ordinary_swin
from mmswin.files import make_folder
from mmswin.inference.output import write_json, writing_to
from mmswin.inference.predictor import Predictor
from mmswin.inference.raster import open_raster
from mmswin.inference.tiling import TileOptions, Tiler


def write_attention(
    predictor: Predictor,
    image: Path,
    pixel: tuple[int, int],
    out: Path,
    tiles: TileOptions,
    say: Callable[[str], None],
) -> None:
    """Write ``NAME.X-Y.attention.png`` and ``.json`` for the pixel (X, Y)."""
    x, y = pixel
    stem = out / f"{image.stem}.{x}-{y}.attention"
    require_ordinary_swin(getattr(predictor.model, "backbone", predictor.model))
    tiler = Tiler(predictor, tiles)
    make_folder(out, "--out")
    with writing_to(out), open_raster(image, predictor.pipeline, tiler, out) as raster:
        for note in raster.notes:
            say(f"{image}: {note}")
        views = views_at(predictor, raster, x, y)
        records = [view.as_record() for view in views]
        write_json(Path(f"{stem}.json"), {"image": str(image), "x": x, "y": y, "views": records})
        figure.draw(raster, x, y, views, Path(f"{stem}.png"))
    say(f"Picture: {stem}.png")
    say(f"Weights: {stem}.json")
