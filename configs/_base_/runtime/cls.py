_base_ = "./det.py"

default_scope = "mmpretrain"
default_hooks = dict(
    checkpoint=dict(max_keep_ckpts=1), visualization=dict(type="VisualizationHook", enable=False)
)
visualizer = dict(type="UniversalVisualizer")
env_cfg = dict(cudnn_benchmark=True)
