"""Adapting a config to a user's data, for ``train --data`` and ``test --data``."""
