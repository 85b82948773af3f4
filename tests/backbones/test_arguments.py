import inspect

import pytest
import torch

from mmswin import SwinTransformer, SwinTransformerV2
from mmswin.errors import MMSwinError


def build(cls=SwinTransformer, **options):
    with torch.device("meta"):
        return cls(**options)


@pytest.mark.parametrize("arch", ["tiny", "small", "base", "large"])
def test_named_sizes_are_those_of_timm(arch):
    timm = pytest.importorskip("timm")
    with torch.device("meta"):
        theirs = timm.create_model(f"swin_{arch}_patch4_window7_224", num_classes=0)

    def shapes(model):
        return sorted(tuple(parameter.shape) for parameter in model.parameters())

    assert shapes(build(arch=arch, out_indices=(3,))) == shapes(theirs)


def test_the_default_is_swin_t():
    assert str(build()) == str(build(arch="tiny")) == str(build(arch="tiny", embed_dims=96))


def test_every_built_in_argument_is_taken_and_its_default_builds_our_default():
    from mmdet.models.backbones import SwinTransformer as Det
    from mmseg.models.backbones import SwinTransformer as Seg

    for builtin in (Det, Seg):
        defaults = {name: p.default for name, p in inspect.signature(builtin).parameters.items()}
        assert str(build(**defaults)) == str(build())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"embed_dim": 96}, "For 'embed_dim', use 'embed_dims'"),
        ({"windowsize": 7}, "Did you mean 'window_size'"),
        ({"use_checkpoint": True}, "use 'with_cp'"),
        (
            {"depth": 50, "style": "pytorch"},
            "ResNet takes 'depth', 'style'.*_delete_=True.*'depths'",
        ),
        ({"norm_cfg": {"type": "BN"}}, r"channels-first.*dict\(type='LN'\)"),
        ({"norm_cfg": {"type": torch.nn.GroupNorm}}, "channels-first"),
        ({"norm_cfg": "LN"}, "norm_cfg must be a dict"),
        ({"act_cfg": {"type": "Gelu"}}, "act_cfg names 'Gelu'"),
        ({"strides": (1, 2, 2, 2)}, "strides must give the patch size 4"),
        ({"arch": "tinny"}, "Did you mean 'tiny'"),
        ({"arch": "base", "embed_dims": 96}, "arch='base' means embed_dims=128"),
        ({"embed_dims": 100}, "100 channels, which its 3 heads"),
        ({"embed_dims": 96.5}, "embed_dims must be a whole number"),
        ({"depths": 4}, "depths must list"),
        ({"num_heads": (3, 6)}, "num_heads needs one value for each of 4 stages"),
        ({"window_size": 0}, "window_size must be"),
        ({"window_size": (7, 7)}, "window_size needs one value for each"),
        ({"shift_size": 7}, "must be below window_size"),
        ({"out_indices": (1, 2, 3, 4)}, "from 0 to 3"),
        ({"out_indices": ()}, "out_indices is empty"),
        ({"frozen_stages": 5}, "there are 4 stages"),
        ({"drop_path_rate": 20}, "from 0 to 1"),
        ({"with_cp": "False"}, "True or False"),
        ({"attn_backend": "flash"}, "attn_backend='flash' is not one of 'auto'"),
        ({"small_map": "pad"}, "small_map='pad' is not one of"),
        ({"pretrained": True}, "pretrained must be"),
        (
            {"pretrained": "a.pth", "init_cfg": {"type": "Pretrained"}},
            "Both pretrained and init_cfg",
        ),
    ],
    ids=lambda value: ",".join(value) if isinstance(value, dict) else "",
)
@pytest.mark.parametrize("cls", [SwinTransformer, SwinTransformerV2])
def test_a_bad_argument_is_named_with_its_remedy(cls, options, message):
    if cls is SwinTransformerV2 and "shift_size" in options:
        options = {"shift_size": 8}
    with pytest.raises(MMSwinError, match=message):
        build(cls, **options)
