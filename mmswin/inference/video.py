"""Reading and writing a video, a frame at a time."""

import math
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from mmswin.data.images import UnreadableError

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv")
_USUAL_RATE = 25.0


class Video:
    """Iterating gives each frame's time in seconds and its upright RGB pixels, once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._capture = cv2.VideoCapture(os.path.abspath(path), cv2.CAP_FFMPEG)
        if not self._capture.isOpened():
            raise UnreadableError(path, "it is damaged, or no video that OpenCV can decode")
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.rate = rate if 0 < rate < math.inf else _USUAL_RATE
        self.frame_count = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)

    def __iter__(self) -> Iterator[tuple[float, np.ndarray]]:
        count, time = 0, 0.0
        try:
            while (pixels := self._capture.read()[1]) is not None:
                count, time = count + 1, self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                yield time, cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
        finally:
            self._capture.release()
        # Some containers only estimate their count, from the length and a nominal rate.
        if not count or max(count, time * self.rate) < 0.95 * self.frame_count - 2:
            reason = f"it is damaged: only {count:,} of its {self.frame_count:,} frames decode"
            raise UnreadableError(self.path, reason)


def write_video(file: Path, pictures: Iterable[np.ndarray], rate: float) -> None:
    """RGB pictures of one size as MPEG-4, the codec that every build of OpenCV has."""
    writer = None
    # OpenCV chooses the container by the name's suffix.
    with tempfile.TemporaryDirectory(prefix=".", dir=file.parent) as folder:
        draft = os.path.abspath(Path(folder, "video.mp4"))
        try:
            for picture in pictures:
                if writer is None:
                    codec, size = cv2.VideoWriter.fourcc(*"mp4v"), picture.shape[1::-1]
                    writer = cv2.VideoWriter(draft, cv2.CAP_FFMPEG, codec, rate, size)
                writer.write(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))
        finally:
            if writer is not None:
                writer.release()
        os.replace(draft, file)
