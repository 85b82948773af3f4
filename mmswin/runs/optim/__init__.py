"""Optimiser groups, mixed precision and accumulated gradients."""
