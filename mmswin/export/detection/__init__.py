"""Faster, Mask and Cascade R-CNN as one graph. Needs mmdet."""
