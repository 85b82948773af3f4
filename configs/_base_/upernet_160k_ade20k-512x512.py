# Everything that the backbones share on ADE20K. A child adds the backbone and the heads' inputs.
_base_ = ["./models/upernet.py", "./datasets/ade20k.py", "./schedules/160k.py", "./runtime/seg.py"]
