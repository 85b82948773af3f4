"""Decoding every image, which finds the damage that a header does not show."""

from mmswin.data.dataset import Dataset
from mmswin.data.images import read_pixels
from mmswin.data.scanning import decoding_threads, scan

# Up to here, decoding takes under about a minute.
_IMAGES, _PIXELS = 10_000, 4 * 10**9


def decode_all(dataset: Dataset, wanted: bool | None) -> None:
    """Report and leave out what cannot be decoded. ``wanted=None`` does so if it is quick."""
    samples, findings = dataset.samples, dataset.findings
    pixels = sum(sample.header.width * sample.header.height for sample in samples)
    if wanted is False or (wanted is None and (len(samples) > _IMAGES or pixels > _PIXELS)):
        findings.decide("Checked", "each image's header and end; --decode reads all of its pixels")
        return
    files = [sample.file for sample in samples]
    whole = scan(dataset.root, files, _shape, findings, threads=decoding_threads())
    dataset.samples = [sample for sample in samples if sample.file in whole]
    findings.decide("Checked", "every pixel (--no-decode is quicker)")


def _shape(path: str) -> tuple[int, ...]:
    return read_pixels(path).shape
