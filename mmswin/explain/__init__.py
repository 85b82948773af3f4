"""Showing what a model does: attention maps, and the equivariance check."""
