"""What ``mmswin attention`` does: where one pixel attends in each stage of a Swin."""
