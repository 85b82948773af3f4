"""Sizes, dtypes, freezing, copying and compiling: where the existing Swins go wrong."""

import copy
import pickle

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F

from mmswin import SwinTransformer, SwinTransformerV2
from mmswin.errors import ArgumentError
from tests.helpers import SMALL, assert_all_close, needs_cpu_half, randomise

both_versions = pytest.mark.parametrize("cls", [SwinTransformer, SwinTransformerV2])
each_backend = pytest.mark.parametrize("backend", ["auto", "reference", "sdpa"])
TWO_STAGES = {"embed_dims": 8, "depths": (2, 1), "num_heads": (1, 2), "drop_path_rate": 0.0}


def small(cls=SwinTransformer, **options):
    return randomise(cls(**{**SMALL, **options}))


def loss_of(outputs):
    return sum(output.float().sin().mean() for output in outputs)


@both_versions
@each_backend
@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 31, 33), (1, 20, 20), (0, 40, 50)])
def test_outputs_have_the_declared_channels_and_strides(cls, backend, shape):
    batch, height, width = shape
    model = small(cls, attn_backend=backend, drop_path_rate=0.1)
    outputs = model(torch.randn(batch, 3, height, width))
    assert (model.out_channels, model.out_strides) == ((8, 16, 32, 64), (4, 8, 16, 32))
    assert [output.shape for output in outputs] == [
        (batch, channels, -(-height // stride), -(-width // stride))
        for channels, stride in zip(model.out_channels, model.out_strides, strict=True)
    ]
    assert all(output.is_contiguous() and output.isfinite().all() for output in outputs)
    sum(output.sum() for output in outputs).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_the_input_layout_does_not_matter():
    model, image = small(), torch.randn(2, 3, 40, 52)
    strided = image.repeat_interleave(2, dim=3)[..., ::2]
    for other in (image.contiguous(memory_format=torch.channels_last), strided):
        assert_all_close(model(other), model(image), 1e-5)


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 4, 32, 32), (1, 3, 0, 32)])
def test_a_wrong_input_is_named(shape):
    with pytest.raises(ArgumentError, match=r"\[batch, 3, height, width\]"):
        small()(torch.zeros(shape))


@pytest.mark.parametrize("size", [(64, 80), (28, 112)])  # the second has the stored token count
def test_absolute_positions_are_resized_on_their_own_grid(size):
    from mmseg.models.backbones import SwinTransformer as Builtin

    ours = small(use_abs_pos_embed=True, pretrain_img_size=56)
    theirs = Builtin(**SMALL, use_abs_pos_embed=True, pretrain_img_size=size)
    grid = ours.absolute_pos_embed.transpose(1, 2).reshape(1, 8, 14, 14)
    resized = F.interpolate(grid, (size[0] // 4, size[1] // 4), mode="bicubic")
    weights = {**ours.state_dict(), "absolute_pos_embed": resized.flatten(2).transpose(1, 2)}
    theirs.load_state_dict(weights, strict=False)
    image = torch.randn(2, 3, *size)
    assert_all_close(ours(image), theirs(image))


@pytest.mark.parametrize(("out_indices", "stages"), [((-1,), [3]), (2, [2]), ((0, -3), [0, 1])])
def test_out_indices_pick_stages(out_indices, stages):
    full, part = small(), SwinTransformer(**SMALL, out_indices=out_indices)
    part.load_state_dict({name: full.state_dict()[name] for name in part.state_dict()})
    image = torch.randn(1, 3, 40, 40)
    assert_all_close(part(image), [full(image)[stage] for stage in stages], 1e-5)
    assert part.out_channels == tuple(8 << stage for stage in stages)


@pytest.fixture
def process_group(tmp_path):
    dist.init_process_group("gloo", (tmp_path / "store").as_uri(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@both_versions
@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize(
    ("options", "find_unused"),
    [
        ({"out_indices": (0, 1, 2)}, False),
        ({"frozen_stages": 2, "use_abs_pos_embed": True}, False),
        ({"frozen_stages": 1, "with_cp": True}, False),
        ({"with_cp": True}, True),
        ({"drop_path_rate": 1.0}, False),
    ],
    ids=str,
)
def test_ddp_finds_a_gradient_for_every_trainable_parameter(cls, options, find_unused):
    model = small(cls, **options)
    wrapped = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=find_unused)
    for _ in range(2):  # DDP complains at the second step
        loss_of(wrapped.train()(torch.randn(2, 3, 33, 40))).backward()
    assert all((value.grad is not None) == value.requires_grad for value in model.parameters())


def test_stages_are_frozen_from_construction_and_stay_in_eval_mode():
    model = small(frozen_stages=2)
    frozen = {name for name, value in model.named_parameters() if not value.requires_grad}
    prefixes = ("patch_embed", "stages.0", "stages.1", "norm0", "norm1")
    assert frozen == {name for name, _ in model.named_parameters() if name.startswith(prefixes)}
    assert model.eval() is model
    assert model.train() is model
    assert [stage.training for stage in model.stages] == [False, False, True, True]


def test_with_cp_also_covers_the_first_block_after_frozen_stages():
    def saved_and_gradients(with_cp):
        model, sizes = small(frozen_stages=3, with_cp=with_cp, drop_path_rate=0.5), []
        torch.manual_seed(0)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor: sizes.append(tensor.numel()) or tensor, lambda tensor: tensor
        ):
            output = model.stages[3].blocks[0](torch.randn(8, 14, 14, 64))
        output.sin().sum().backward()
        return sum(sizes), [value.grad for value in model.stages[3].blocks[0].parameters()]

    (lean, gradients), (plain, expected) = saved_and_gradients(True), saved_and_gradients(False)
    assert lean <= 8 * 14 * 14 * 64 < plain  # at most the block's input
    assert_all_close(gradients, expected)


def test_stochastic_depth_drops_whole_samples_and_rescales_the_rest():
    block = small(drop_path_rate=0.25).stages[3].blocks[1]
    for parameter in block.ffn.parameters():  # leaves the attention branch
        parameter.detach().zero_()
    x = torch.randn(1, 2, 2, 64)
    branch = block.eval()(x) - x
    added = block.train()(x.expand(1000, -1, -1, -1)) - x
    is_kept = added.flatten(1).abs().amax(1) > 0
    assert is_kept.float().mean().item() == pytest.approx(0.75, abs=0.05)
    assert_all_close([added[is_kept]], [(branch / 0.75).expand_as(added[is_kept])])


@pytest.mark.parametrize("rate", ["drop_rate", "attn_drop_rate", "drop_path_rate"])
def test_each_kind_of_dropout_acts_only_in_training(rate):
    model, image = small(**{rate: 0.5}), torch.randn(4, 3, 32, 32)
    assert_all_close(model.eval()(image), small()(image), 1e-5)
    assert (model.train()(image)[-1] - small()(image)[-1]).abs().max() > 0.1


@each_backend
@pytest.mark.parametrize("dtype", [torch.bfloat16, pytest.param(torch.half, marks=needs_cpu_half)])
@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision_follows_float32(backend, dtype, autocast):
    model, image = small(attn_backend=backend, use_abs_pos_embed=True), torch.randn(2, 3, 45, 61)
    expected = model(image)
    with torch.autocast("cpu", dtype=dtype, enabled=autocast):
        outputs = model(image) if autocast else model.to(dtype)(image.to(dtype))
    loss_of(outputs).backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    for output, exact in zip(outputs, expected, strict=True):
        assert autocast or output.dtype == dtype
        assert (output.float() - exact).norm() / exact.norm() < 8 * torch.finfo(dtype).eps


@needs_cpu_half
@each_backend
def test_float16_survives_huge_attention_logits(backend):
    model = small(attn_backend=backend)
    for name, weight in model.named_parameters():
        if name.endswith("qkv.weight"):
            weight.detach()[: 2 * weight.shape[1]] *= 300
    with torch.autocast("cpu", dtype=torch.half):
        assert all(output.isfinite().all() for output in model(torch.randn(1, 3, 61, 83)))


@both_versions
def test_copies_and_pickles_compute_the_same(cls):
    model, image = small(cls), torch.randn(1, 3, 40, 40)
    expected = model(image)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_all_close(twin(image), expected, 0)


@pytest.mark.parametrize("small_map", ["shift", "shrink", "shrink_axis", "unshift_axis"])
def test_a_small_input_changes_nothing_for_later_ones(small_map):
    model, image = small(small_map=small_map), torch.randn(1, 3, 130, 130)
    before = model(image)
    model(torch.randn(1, 3, 12, 12))
    assert_all_close(model(image), before, 0)


def test_a_run_on_fake_tensors_leaves_none_behind():
    from torch._subclasses import FakeTensorMode

    model, image = small(window_size=13, attn_backend="sdpa"), torch.randn(1, 3, 32, 32)
    with FakeTensorMode(allow_non_fake_inputs=True):
        model(torch.empty(1, 3, 32, 32))
    assert all(type(output) is torch.Tensor for output in model(image))


def test_mmengine_counts_the_flops_of_the_built_in_swins_attention():
    from mmdet.models.backbones import SwinTransformer as Builtin
    from mmengine.analysis import FlopAnalyzer

    counts = [
        FlopAnalyzer(cls(**TWO_STAGES, out_indices=(0, 1)), torch.zeros(1, 3, 56, 56)).total()
        for cls in (SwinTransformer, Builtin)
    ]
    assert counts[0] == counts[1]


@both_versions
@pytest.mark.skipif(torch.__version__ < (2, 5), reason="needs a current torch.compile")
def test_compile_has_no_graph_break(cls):
    model, image = randomise(cls(**TWO_STAGES)), torch.randn(2, 3, 45, 61)
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    assert_all_close(compiled(image), model(image))


@pytest.mark.slow
@pytest.mark.skipif(torch.__version__ < (2, 7), reason="needs a current torch.export")
def test_one_exported_graph_serves_other_sizes():
    model = randomise(SwinTransformer(**TWO_STAGES)).eval()
    dynamic = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    exported = torch.export.export(model, (torch.randn(2, 3, 90, 110),), dynamic_shapes=(dynamic,))
    assert "mmswin." not in exported.graph_module.code
    for batch, height, width in [(1, 224, 224), (3, 201, 333), (2, 56, 30), (1, 20, 20)]:
        image = torch.randn(batch, 3, height, width)
        assert_all_close(exported.module()(image), model(image))


@both_versions
def test_decay_exemptions_are_the_norms_and_position_parameters(cls):
    model = small(cls, use_abs_pos_embed=True)
    decayed = {name for name, _ in model.named_parameters()} - model.no_weight_decay()
    layers = {
        name
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear | torch.nn.Conv2d) and "cpb_mlp" not in name
    }
    plain = {name for name in decayed if not name.endswith(("q_bias", "v_bias"))}
    assert {name.rpartition(".")[0] for name in plain} == layers


@pytest.mark.parametrize("call_init_weights", [False, True])
def test_scratch_initialisation_is_the_official_one(call_init_weights):
    model = SwinTransformer(embed_dims=32, depths=(2, 2), num_heads=(4, 8), use_abs_pos_embed=True)
    if call_init_weights:
        randomise(model).init_weights()
    for name, value in model.named_parameters():
        if "projection" in name:  # torch's default, uniform within 1 / sqrt(inputs)
            assert value.abs().max() <= 48**-0.5
        elif value.ndim == 1:
            assert (value == name.endswith("weight")).all(), name
        else:
            assert value.std().item() == pytest.approx(0.02, rel=0.15), name
