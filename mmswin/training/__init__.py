"""Optimiser groups, precision, sharding and hooks. They need mmengine, never a toolbox."""

from mmswin.training.groups import ComposingConstructor

__all__ = ["ComposingConstructor"]
