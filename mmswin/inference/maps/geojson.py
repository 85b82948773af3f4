"""Outlines as GeoJSON after RFC 7946: in degrees, counter-clockwise and cut at the antimeridian."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import shapely.affinity

from mmswin.inference.maps.place import Place
from mmswin.inference.objects import Detection

# In pixels. A straight edge is curved in degrees, so it is followed in steps. The points that then
# lie this close to a straight line are dropped again.
_STEP, _TOLERANCE = 2, 0.02
_THINNEST_BOX = 0.1
_DECIMALS = 9  # a tenth of a millimetre, as a drone's pixel may have five
_AT_ONCE = 256


def write_objects(
    file: Path, objects: Sequence[Detection], classes: Sequence[str], place: Place
) -> None:
    """One to a line. An outline that leaves the Earth has no geometry."""
    with file.open("w", encoding="utf-8", errors="backslashreplace") as stream:
        stream.write('{"type": "FeatureCollection", "features": [')
        for id, (one, geometry) in enumerate(
            zip(objects, _geometries(objects, place), strict=True)
        ):
            about = {"label": one.label, "class": classes[one.label], "score": round(one.score, 4)}
            entry = {"type": "Feature", "id": id, "properties": about, "geometry": geometry}
            stream.write(f"{',' * (id > 0)}\n{json.dumps(entry, ensure_ascii=False)}")
        stream.write("\n]}\n")


def _geometries(objects: Sequence[Detection], place: Place) -> Iterator[dict[str, Any] | None]:
    for start in range(0, len(objects), _AT_ONCE):  # a transformation takes long to set up
        outlines = [_polygons(_outline(one)) for one in objects[start : start + _AT_ONCE]]
        rings = [[_rings(polygon) for polygon in outline] for outline in outlines]
        flat = [ring for outline in rings for polygon in outline for ring in polygon]
        ends = np.cumsum([len(ring) for ring in flat])
        placed = iter(np.split(place.lon_lat(np.vstack(flat)), ends[:-1]))
        for outline in rings:
            in_degrees = [[next(placed) for _ in polygon] for polygon in outline]
            yield _geometry(in_degrees, outline[0][0])


def _outline(found: Detection) -> shapely.Geometry:
    """Along the edges of its mask's pixels, or else of its box."""
    if found.mask is None or not found.mask.area:
        left, top, right, bottom = found.box
        far_corner = max(right, left + _THINNEST_BOX), max(bottom, top + _THINNEST_BOX)
        return shapely.box(left, top, *far_corner)
    columns, tops, bottoms = found.mask.runs.T
    return shapely.union_all(shapely.box(columns, tops, columns + 1, bottoms))


def _polygons(geometry: shapely.Geometry) -> list[shapely.Polygon]:
    parts = shapely.get_parts(shapely.get_parts(geometry))  # a collection may hold multipolygons
    return [part for part in parts if part.area > 0]


def _rings(polygon: shapely.Polygon) -> list[np.ndarray]:
    """The outer one first."""
    return list(map(shapely.get_coordinates, shapely.get_rings(polygon.segmentize(_STEP))))


def _geometry(
    polygons: list[list[np.ndarray]], first_in_pixels: np.ndarray
) -> dict[str, Any] | None:
    if not all(np.isfinite(ring).all() for polygon in polygons for ring in polygon):
        return None
    parts = []
    for outer, *holes in polygons:
        area = _enclosed(outer)
        if holes:
            area = area.difference(shapely.union_all([_enclosed(hole) for hole in holes]))
        parts.append(area)
    tolerance = _TOLERANCE * _pixel_size(polygons[0][0], first_in_pixels)
    whole = shapely.set_precision(shapely.union_all(parts), 10**-_DECIMALS).simplify(tolerance)
    rings = [
        [
            shapely.get_coordinates(ring).round(_DECIMALS).tolist()
            for ring in shapely.get_rings(part)
        ]
        for part in map(shapely.geometry.polygon.orient, _polygons(whole))
    ]
    if len(rings) == 1:
        return {"type": "Polygon", "coordinates": rings[0]}
    return {"type": "MultiPolygon", "coordinates": rings} if rings else None


def _pixel_size(ring: np.ndarray, in_pixels: np.ndarray) -> float:
    """On the ground and along this ring, in degrees of latitude."""
    east, north = np.diff(np.unwrap(ring, period=360, axis=0), axis=0).T
    on_ground = np.hypot(east * np.cos(np.radians(ring[1:, 1])), north)
    return float((on_ground / np.hypot(*np.diff(in_pixels, axis=0).T)).min())


def _enclosed(ring: np.ndarray) -> shapely.Geometry:
    """The area inside a ring, in pieces between 180 degrees west and east."""
    east, north = np.unwrap(ring[:, 0], period=360), ring[:, 1]
    if abs(east[-1] - east[0]) > 180:  # it goes round a pole
        pole = math.copysign(90, north.mean())
        east, north = np.r_[east, east[-1], east[0]], np.r_[north, pole, pole]
    area = shapely.MultiPolygon(_polygons(shapely.make_valid(shapely.Polygon(np.c_[east, north]))))
    if abs(east).max() <= 180 and abs(north).max() <= 90:
        return area
    turns = range(math.floor((east.min() + 180) / 360), math.floor((east.max() + 180) / 360) + 1)
    moved = (shapely.affinity.translate(area, -360 * turn) for turn in turns)
    world = shapely.box(-180, -90, 180, 90)
    return shapely.union_all([part for each in moved for part in _polygons(each & world)])
