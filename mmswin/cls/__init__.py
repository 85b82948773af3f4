"""What classifiers' configs need. It builds on mmengine alone, so any environment can import it."""

from mmswin.cls.folders import SplitFolders

__all__ = ["SplitFolders"]
