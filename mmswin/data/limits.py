"""Sizes far above real use, at which reading stops at once instead of exhausting the machine."""

PIXELS = 2**30  # of one image
BANDS = 128  # OpenCV resizes no more
VALUES = 2**32  # pixels times bands
CLASSES = 100_000
MASK_CLASSES = 255  # mmseg keeps the label 255 for pixels to ignore
FILES = 20_000_000
JSON_BYTES = 8 * 2**30
LIST_BYTES = 64 * 2**20  # of a list, a table, or one image's text or XML
LABEL_BYTES = 2**30  # of one image's JSON, which may hold the image too
YAML_BYTES = 4 * 2**20
NESTING = 1000  # of XML; the JSON and YAML parsers stop near there by themselves
