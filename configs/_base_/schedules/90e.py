# ImageNet-22K from scratch, for 32 GPUs of 128 images, as in the authors' code. The paper says that
# the rate falls linearly and that the decay is 0.01.
_base_ = "./300e.py"

auto_scale_lr = dict(base_batch_size=4096)
train_cfg = dict(max_epochs=90)
_base_.param_scheduler[0].end = _base_.param_scheduler[1].begin = 5
