default_scope = "mmdet"
default_hooks = dict(
    accelerate=dict(type="mmswin.AccelerateHook"),
    logger=dict(type="LoggerHook", interval=50),
    checkpoint=dict(type="mmswin.CheckpointHook", interval=1),
    visualization=dict(type="DetVisualizationHook"),
)
visualizer = dict(
    type="DetLocalVisualizer", name="visualizer", vis_backends=[dict(type="LocalVisBackend")]
)
log_processor = dict(type="LogProcessor", window_size=50, by_epoch=True)
env_cfg = dict(
    cudnn_benchmark=False,  # every batch has another size
    mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0),
    dist_cfg=dict(backend="nccl"),
)
log_level = "INFO"
load_from = None
resume = False
