"""What every family of detectors must do in training."""

import pytest
from mmdet.testing import demo_mm_inputs
from mmengine.registry import MODELS, DefaultScope

from mmswin.errors import ConfigError
from mmswin.runs.training import train
from tests.configs.test_real_images import two_steps
from tests.det.families import FAMILIES, shrunk
from tests.helpers import data_root


@pytest.mark.parametrize("family", [*FAMILIES, "cascade-mask-rcnn"])
def test_every_parameter_gets_a_gradient(family):
    """DDP fails on any that does not. A crop may leave a batch without objects."""
    with DefaultScope.overwrite_default_scope("mmdet"):
        detector = MODELS.build(shrunk(family).model)
        detector.init_weights()
    for objects in ([2, 1], [0, 0]):
        batch = demo_mm_inputs(
            image_shapes=[[3, 96, 160]] * 2, num_items=objects, with_mask=True, with_semantic=True
        )
        losses = detector(**detector.data_preprocessor(batch, training=True), mode="loss")
        detector.zero_grad()
        detector.parse_losses(losses)[0].backward()
        assert [name for name, each in detector.named_parameters() if each.grad is None] == []


def test_a_one_stage_head_with_other_classes_than_the_data_is_refused(assets, tmp_path):
    options = two_steps(data_root(assets, "coco")) | {"model.bbox_head.num_classes": 90}
    with pytest.raises(ConfigError, match="num_classes is 90, but the training data has 80"):
        train(shrunk("atss", options, tmp_path))
