"""One reader for each layout, and the parts that they share.

A reader's ``read`` returns None for data of another layout. ``recognition`` chooses among them.
"""
