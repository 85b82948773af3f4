"""Child registries under the scope ``mmswin``.

mmengine imports this module by itself when it meets ``type='mmswin.X'``, so configs need no
``custom_imports``. It then imports every location, so none of them may need a toolbox.
"""

from mmengine.registry import DATASETS as ROOT_DATASETS
from mmengine.registry import MODELS as ROOT_MODELS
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
    "transform", parent=ROOT_TRANSFORMS, scope="mmswin", locations=["mmswin.data.transforms"]
)
