"""What ``mmswin predict`` does: from image files to pictures, JSON, COCO results and labels."""
