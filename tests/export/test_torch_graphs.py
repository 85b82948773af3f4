"""`torch.compile` and `torch.export`: one graph for many sizes."""

import pytest
import torch

import mmswin
from mmswin.ops.patches import pad_to_patches
from tests.helpers import assert_all_close, randomise

pytestmark = pytest.mark.skipif(torch.__version__ < (2, 7), reason="needs a current torch")

V1, V2 = mmswin.SwinTransformer, mmswin.SwinTransformerV2
ONE = {"embed_dims": 8, "depths": (2,), "num_heads": (2,), "drop_path_rate": 0.0}
SINGLE = {**ONE, "depths": (1,)}
# Whole and partial patches and windows, and maps within one window.
SHAPES = [(2, 90, 110), (2, 56, 56), (3, 201, 333), (2, 113, 27), (4, 20, 20)]


def gradients(model, outputs):
    return torch.autograd.grad(sum(each.sin().mean() for each in outputs), [*model.parameters()])


@pytest.mark.parametrize(
    "make",
    [
        lambda: V1(**ONE, attn_backend="sdpa"),  # what a GPU runs
        lambda: V2(embed_dims=8, depths=(2, 1), num_heads=(1, 2), drop_path_rate=0.0),
        lambda: mmswin.EquivariantSwin("C4", **SINGLE),
        lambda: mmswin.EquivariantSwin("C4", **SINGLE, attention="coupled"),
    ],
    ids=["sdpa", "v2", "equivariant", "centred"],
)
def test_compile_records_one_graph(make):
    model, graphs = randomise(make()), []
    torch.compiler.reset()
    compiled = torch.compile(
        model, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True, dynamic=True
    )
    for batch, height, width in SHAPES:
        image = torch.randn(batch, 3, height, width)
        actual, expected = compiled(image), model(image)
        assert_all_close(actual, expected)
        assert_all_close(gradients(model, actual), gradients(model, expected), 1e-5)
        assert len(graphs) == 1
    torch.compiler.reset()


@pytest.mark.parametrize(
    "make",
    [lambda: V2(**ONE, small_map="shrink"), lambda: mmswin.EquivariantSwin("C4", **SINGLE)],
    ids=["v2-shrink", "equivariant"],
)
def test_export_records_one_graph(make):
    model = randomise(make()).eval()
    dynamic = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    program = torch.export.export(model, (torch.randn(2, 3, 90, 110),), dynamic_shapes=(dynamic,))
    assert "ops.mmswin" not in program.graph_module.code
    exported = program.module()
    for batch, height, width in [*SHAPES, (1, 224, 224)]:
        image = torch.randn(batch, 3, height, width)
        assert_all_close(exported(image), model(image))


def test_a_compiled_patch_convolution_has_inductors_layout():
    """Or Inductor would change a saved tensor's strides, and fix the size in doing so."""
    embedding, image = V1(**SINGLE, attn_backend="sdpa").patch_embed, torch.randn(2, 3, 9, 14)

    def project(image):
        return embedding.projection(pad_to_patches(image, (4, 4))).permute(0, 2, 3, 1)

    tokens = torch.compile(project, backend="eager", fullgraph=True)(image)
    assert tokens.is_contiguous()
    assert_all_close([tokens], [project(image)])
