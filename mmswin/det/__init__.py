"""What the paper's detectors need and mmdet lacks. Configs name each part in ``custom_imports``."""
