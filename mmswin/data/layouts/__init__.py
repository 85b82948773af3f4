"""One reader per layout: ``coco``, ``pairs`` of images and masks, and class ``folders``.

Each offers ``read(listing, options, findings)``, which returns None for data of another layout.
"""
