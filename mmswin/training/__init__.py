"""Optimiser groups, precision, sharding and hooks. They need mmengine, never a toolbox."""

from mmswin.training.groups import ComposingConstructor
from mmswin.training.precision import MixedPrecisionOptimWrapper
from mmswin.training.sharding import ShardedModel

__all__ = ["ComposingConstructor", "MixedPrecisionOptimWrapper", "ShardedModel"]
