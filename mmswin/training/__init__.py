"""Optimiser groups, precision, sharding and hooks. They need mmengine, never a toolbox."""
