"""Swapping a config's backbone, and comparing what each one costs and achieves."""
