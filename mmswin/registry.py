"""Child registries under the scope ``mmswin``.

mmengine imports this module by itself when it meets ``type='mmswin.X'``, so configs need no
``custom_imports``. It then imports all of a registry's locations, so only one that serves a single
toolbox may need it.
"""

from mmengine.registry import DATASETS as ROOT_DATASETS
from mmengine.registry import HOOKS as ROOT_HOOKS
from mmengine.registry import LOOPS as ROOT_LOOPS
from mmengine.registry import METRICS as ROOT_METRICS
from mmengine.registry import MODEL_WRAPPERS as ROOT_MODEL_WRAPPERS
from mmengine.registry import MODELS as ROOT_MODELS
from mmengine.registry import OPTIM_WRAPPER_CONSTRUCTORS as ROOT_CONSTRUCTORS
from mmengine.registry import OPTIM_WRAPPERS as ROOT_OPTIM_WRAPPERS
from mmengine.registry import TASK_UTILS as ROOT_TASK_UTILS
from mmengine.registry import TRANSFORMS as ROOT_TRANSFORMS
from mmengine.registry import Registry

MODELS = Registry(
    "model",
    parent=ROOT_MODELS,
    scope="mmswin",
    locations=["mmswin.backbones", "mmswin.equivariant.swin", "mmswin.equivariant.vit"],
)
DATASETS = Registry(
    "dataset", parent=ROOT_DATASETS, scope="mmswin", locations=["mmswin.cls", "mmswin.data.listed"]
)
TRANSFORMS = Registry(
    "transform",
    parent=ROOT_TRANSFORMS,
    scope="mmswin",
    locations=["mmswin.data.transforms", "mmswin.data.turning", "mmswin.data.crops"],
)
METRICS = Registry("metric", parent=ROOT_METRICS, scope="mmswin", locations=["mmswin.data.metric"])
HOOKS = Registry(
    "hook",
    parent=ROOT_HOOKS,
    scope="mmswin",
    locations=[
        "mmswin.runs.hooks.acceleration",
        "mmswin.runs.hooks.checkpoint",
        "mmswin.runs.matching_heads",
    ],
)
LOOPS = Registry("loop", parent=ROOT_LOOPS, scope="mmswin", locations=["mmswin.runs.loops"])
MODEL_WRAPPERS = Registry(
    "model_wrapper",
    parent=ROOT_MODEL_WRAPPERS,
    scope="mmswin",
    locations=["mmswin.runs.processes.sharding"],
)
OPTIM_WRAPPERS = Registry(
    "optim_wrapper",
    parent=ROOT_OPTIM_WRAPPERS,
    scope="mmswin",
    locations=["mmswin.runs.optim.precision"],
)
OPTIM_WRAPPER_CONSTRUCTORS = Registry(
    "optimizer wrapper constructor",
    parent=ROOT_CONSTRUCTORS,
    scope="mmswin",
    locations=["mmswin.runs.optim.groups"],
)
# Filled by mmswin.det, which needs mmdet and so comes through a config's custom_imports.
TASK_UTILS = Registry("task util", parent=ROOT_TASK_UTILS, scope="mmswin", locations=["mmswin"])
