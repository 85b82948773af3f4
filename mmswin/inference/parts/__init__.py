"""Cutting parts out of an image file that is too large to hold in memory.

A compressed file is unpacked once, piece by piece, into a scratch file. Each part is then written
as a small file of the same kind, so that the one image reader decides on bands and bit depth.
"""
