"""One module per repair. Each offers ``REPAIR`` and imports its dependency inside functions."""
