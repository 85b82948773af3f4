# Fine-tuning at 1,024 images a step (8 GPUs at 224, 16 at 384), as in the authors' code. The paper
# says that the rate is a constant 1e-5.
_base_ = "./300e.py"

optim_wrapper = dict(optimizer=dict(lr=4e-5, weight_decay=1e-8))
train_cfg = dict(max_epochs=30)
_base_.param_scheduler[0].end = _base_.param_scheduler[1].begin = 5

custom_imports = dict(imports=["mmswin.data.imagenet", "mmswin.runs.pretrained_head"])
custom_hooks = [dict(type="mmswin.PretrainedHeadHook")]
