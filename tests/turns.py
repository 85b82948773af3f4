"""Quarter turns and flips by NumPy alone, as a check on mmswin's own."""

import numpy as np
from hypothesis import strategies as st

GENERATORS = (np.rot90, np.fliplr)
ALL = [
    lambda array, turns=turns, flips=flips: np.rot90(np.fliplr(array) if flips else array, turns)
    for flips in (False, True)
    for turns in range(4)
]


def odd_sizes(least, most):
    """Oblong, with an odd height."""
    sides = st.integers(least, most)
    return st.tuples(sides.map(lambda side: side | 1), sides).filter(lambda s: s[0] != s[1])


def moved_boxes(boxes, size, move):
    """By the affine map that takes each corner of the pixel grid to where ``move`` puts it."""
    corners = np.array([[(0, 0), (size[1], 0)], [(0, size[0]), size[::-1]]])
    height, width = move(np.empty(size, bool)).shape
    sources = np.column_stack([move(corners).reshape(4, 2), np.ones(4)])
    targets = [(0, 0), (width, 0), (0, height), (width, height)]
    matrix = np.linalg.lstsq(sources, targets, rcond=None)[0].round()
    points = (np.reshape(boxes, (-1, 2, 2)) @ matrix[:2]) + matrix[2]
    return np.sort(points, axis=1).reshape(-1, 4)
