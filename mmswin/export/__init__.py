"""ONNX files that are right at every size. ONNX itself is loaded on first use."""

from mmswin.errors import ExportError
from mmswin.export.job import export_onnx
from mmswin.export.masks import paste_masks

__all__ = ["ExportError", "export_onnx", "paste_masks"]
