"""Against outputs of the Swin authors' own detection backbone."""

import pytest
from safetensors.torch import load_file

from mmswin import SwinTransformer
from tests.helpers import assert_all_close


@pytest.mark.parametrize("backend", ["auto", "reference", "sdpa"])
def test_dense_backbone(assets, backend):
    model = SwinTransformer(
        embed_dims=16,
        depths=(2, 2, 2, 2),
        num_heads=(1, 2, 4, 8),
        attn_backend=backend,
        init_cfg={"type": "Pretrained", "checkpoint": str(assets / "golden/dense_backbone.pth")},
    )
    model.init_weights()
    golden = load_file(assets / "golden/dense_backbone.safetensors")
    for case in range(3):
        outputs = model.eval()(golden[f"input{case}"].float())
        assert_all_close(outputs, [golden[f"out{case}_{stage}"] for stage in range(4)])
