"""The layers on native operators: the same results, and every way of extending a model intact."""

import copy
import os
import pickle
import socket
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from torch import distributed, nn
from torch.nn.modules import module as torch_module
from torch.nn.utils import parametrize, prune
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

from mmswin import SwinTransformer, SwinTransformerV2
from mmswin.errors import BackendError
from mmswin.ops.native import library
from tests.helpers import assert_all_close, randomise
from tests.native import each_variant, needs_kernels, operators, random_tensors, using

pytestmark = needs_kernels
each_version = pytest.mark.parametrize("version", [SwinTransformer, SwinTransformerV2])
needs_export_flag = pytest.mark.skipif(
    torch.__version__ < (2, 7), reason="this torch cannot tell compiling from exporting"
)
TINY = {"embed_dims": 8, "depths": (2, 1), "num_heads": (2, 2), "window_size": 4}
IMAGE = random_tensors((3, 3, 37, 42))[0]
BLOCK = "stages.0.blocks.1"


def build(version=SwinTransformer, backend="auto", **options):
    return randomise(version(**{**TINY, "drop_path_rate": 0.4, **options}, attn_backend=backend))


def step(model, image=IMAGE):
    """The outputs and all gradients of one training step, with the same random draws each time."""
    torch.manual_seed(1)
    image = image.clone().requires_grad_()
    outputs = model(image)
    weights = [random_tensors(out.shape)[0].to(out) / max(out.numel(), 1) ** 0.5 for out in outputs]
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    return [*outputs, *torch.autograd.grad(outputs, [image, *trained], weights)]


def assert_equals_standard_operators(change, version=SwinTransformer, **options):
    models = [build(version, backend, **options) for backend in ("auto", "sdpa")]
    for model in models:
        torch.manual_seed(0)
        change(model)
    assert_all_close(*map(step, models))


@each_variant
@each_version
def test_every_variant_equals_standard_operators(version, variant):
    with using(variant, threads=2, openmp=False):
        assert_equals_standard_operators(lambda model: None, version)


@each_version
@pytest.mark.parametrize(
    "options",
    [
        {"drop_rate": 0.2},
        {"attn_drop_rate": 1.0},
        {"drop_path_rate": 1.0},
        {"with_cp": True},
        {"frozen_stages": 1},
        {"qkv_bias": False},
        {"patch_norm": False},
        {"strides": (4, 3)},
        {"small_map": "shrink", "window_size": 8},
        {"pad_after_shift": True},
        {"act_cfg": {"type": "GELU", "approximate": "tanh"}},
        {"norm_cfg": {"type": "LN", "elementwise_affine": False}},
        {"norm_cfg": {"type": "LN", "bias": False}},
    ],
    ids=str,
)
def test_options(version, options):
    # Dropout follows the memory's order, which the embedding's convolution does not share.
    assert_equals_standard_operators(lambda model: model.drop_after_pos.eval(), version, **options)


@each_version
def test_the_default_runs_natively_and_another_back_end_does_not(version):
    default = operators(lambda: step(build(version)))
    assert {"mmswin::feed_forward", "mmswin::project", "mmswin::layer_norm"} <= default
    assert not default & {"aten::layer_norm", "aten::gelu", "aten::conv2d"}
    assert ("mmswin::attention_branch" in default) == (version is SwinTransformer)
    named = operators(lambda: step(build(version, "sdpa")))
    assert not [name for name in named if name.startswith("mmswin::")]


def test_without_the_kernels_auto_falls_back_and_cpu_says_why():
    expected = step(build())
    with mock.patch.multiple(library, active=None, why_inactive="its kernels were not built"):
        assert_all_close(step(build()), expected)
        with pytest.raises(BackendError, match="not built"):
            step(build(backend="cpu"))


def test_backward_keeps_nine_maps_for_each_block():
    model, kept = build(), {}
    block, x = model.get_submodule(BLOCK).eval(), torch.randn(2, 9, 11, 8, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.setdefault(t.data_ptr(), t), id):
        block(x)
    maps = [kept[address] for address in kept.keys() - {p.data_ptr() for p in block.parameters()}]
    # Each branch's input, qkv, and the feed-forward network's first layer.
    assert sum(tensor.numel() for tensor in maps) == (2 + 3 + 4) * x.numel()


@each_version
@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_a_hook_on_any_submodule_sees_what_it_would_without_the_kernels(version, kind):
    def seen_by_hook(model, name):
        seen = []

        def hook(module, *arguments):
            last = arguments[-1]
            seen.append((last[0] if isinstance(last, tuple) else last).detach().clone())

        with getattr(model.get_submodule(name), f"register_{kind}_hook")(hook):
            step(model, IMAGE[:1, :, :20, :20])
        return seen

    ours, standard = (build(version, backend, depths=(1, 1)) for backend in ("auto", "sdpa"))
    for name, module in ours.named_modules():
        if name.startswith("stages.1") or "cpb_mlp" in name or isinstance(module, nn.ModuleList):
            continue
        seen = seen_by_hook(ours, name)
        # A forward hook may change what qkv gives, so it is also shown the padding's zero token.
        assert len(seen) == 1 + (name.endswith("qkv") and "forward" in kind), name
        assert_all_close(seen, seen_by_hook(standard, name))


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_global_hooks_see_every_submodule_once(kind):
    model, seen = build(), []
    with getattr(torch_module, f"register_module_{kind}_hook")(
        lambda module, *_: seen.append(module)
    ):
        step(model)
    expected = [module for module in model.modules() if not isinstance(module, nn.ModuleList)]
    assert sorted(map(id, seen)) == sorted(map(id, expected))


@pytest.mark.parametrize("backend", ["auto", "sdpa"])
def test_a_hook_that_changes_qkv_reaches_padded_tokens_as_in_mmdet(backend):
    from mmdet.models.backbones import SwinTransformer as Builtin

    ours, theirs = build(backend=backend), Builtin(**TINY, out_indices=(0, 1))
    theirs.load_state_dict(ours.state_dict(), strict=False)
    for model in (ours, theirs):
        model.eval()
        model.get_submodule(f"{BLOCK}.attn.w_msa.qkv").register_forward_hook(lambda *io: io[2] / 2)
    assert_all_close(ours(IMAGE), theirs(IMAGE))


@each_version
@pytest.mark.parametrize("name", ["norm1", "attn.w_msa.qkv", "ffn.layers.1"])
def test_with_cp_survives_a_hook_that_is_gone_before_backward(version, name):
    def gradients(with_cp):
        model = build(version, with_cp=with_cp, drop_path_rate=0.0)
        with model.get_submodule(f"{BLOCK}.{name}").register_forward_hook(lambda *_: None):
            outputs = model(IMAGE)
        return torch.autograd.grad(sum(out.sin().mean() for out in outputs), [*model.parameters()])

    assert_all_close(gradients(True), gradients(False))


class LowRank(nn.Linear):
    """An adapter that, like loralib's, is a subclass which keeps ``weight`` and ``bias``."""

    def __init__(self, base):
        super().__init__(base.in_features, base.out_features, bias=base.bias is not None)
        self.load_state_dict(base.state_dict())
        self.requires_grad_(False)
        self.update = nn.Sequential(nn.Linear(base.in_features, 2), nn.Linear(2, base.out_features))

    def forward(self, x):
        return super().forward(x) + self.update(x)


def adapt(model, name):
    parent, _, child = name.rpartition(".")
    setattr(model.get_submodule(parent), child, LowRank(model.get_submodule(name)))


def parametrise(model, name):
    parametrize.register_parametrization(model.get_submodule(name), "weight", nn.Tanh())


def sparsify(model, name):
    prune.l1_unstructured(model.get_submodule(name), "weight", 0.5)


def wrap_forward(model, name):
    module = model.get_submodule(name)
    module.forward = lambda x, forward=module.forward: forward(x) / 2


@each_version
@pytest.mark.parametrize("change", [adapt, parametrise, sparsify, wrap_forward])
def test_a_changed_linear_layer_takes_effect(version, change):
    layers = ("attn.w_msa.qkv", "attn.w_msa.proj", "ffn.layers.0.0", "ffn.layers.1")
    for name in (*(f"{BLOCK}.{layer}" for layer in layers), "stages.0.downsample.reduction"):
        assert_equals_standard_operators(lambda model, name=name: change(model, name), version)


def test_other_surgery():
    def operate(model):
        block = model.get_submodule(BLOCK)
        block.attn.w_msa.qkv, block.attn.w_msa.proj = nn.Linear(8, 12), nn.Linear(4, 8)
        block.ffn.layers.append(nn.Tanh())
        model.stages[0].blocks[0].ffn.layers[0].append(nn.Tanh())
        model.stages[1].blocks[0].attn = nn.Linear(16, 16)
        model.patch_embed.projection = nn.Conv2d(3, 8, 4, stride=4, padding=1)

    assert_equals_standard_operators(operate)


@each_version
@pytest.mark.parametrize("size", [(0, 3, 20, 20), (1, 3, 1, 1)])
def test_the_smallest_inputs(version, size):
    image = random_tensors(size)[0]
    assert_all_close(step(build(version), image), step(build(version, "reference"), image))


@each_version
def test_autocast_keeps_its_dtypes(version):
    with torch.autocast("cpu"):
        ours, standard = (
            build(version, backend).eval()(IMAGE) for backend in ("auto", "reference")
        )
    assert_all_close(ours, standard, tolerance=0.2)


def test_outputs_are_contiguous_and_may_be_changed_in_place():
    model = build()
    outputs = model(IMAGE.to(memory_format=torch.channels_last))
    assert all(out.is_contiguous() for out in outputs)
    sum(out.relu_().sum() for out in outputs).backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_function_transforms_and_batched_gradients():
    def derivatives(model):
        def summary(image):
            return model(image)[1].sin().mean((0, 2, 3))

        image = IMAGE[:1, :, :9, :9]
        with torch.autograd.forward_ad.dual_level():
            dual = summary(torch.autograd.forward_ad.make_dual(image, image))
            tangent = torch.autograd.forward_ad.unpack_dual(dual).tangent
        jacobian = torch.autograd.functional.jacobian(summary, image, vectorize=True)
        return [tangent, jacobian, torch.func.jacrev(summary)(image)]

    assert_all_close(derivatives(build().eval()), derivatives(build(backend="reference").eval()))


@pytest.mark.parametrize("with_cp", [False, True])
def test_distributed_data_parallel(with_cp):
    def gradients(model):
        for _ in range(2):  # DDP reports a missed gradient at the next step
            torch.manual_seed(1)
            model.zero_grad()
            sum(out.sin().mean() for out in model(IMAGE)).backward()
        return [parameter.grad for parameter in model.parameters() if parameter.requires_grad]

    options = {"with_cp": with_cp, "frozen_stages": 0}
    with mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME=socket.if_nameindex()[0][1]):  # loopback
        distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        wrapped = gradients(nn.parallel.DistributedDataParallel(build(**options)))
    finally:
        distributed.destroy_process_group()
    assert_all_close(wrapped, gradients(build(backend="sdpa", **options)), tolerance=1e-5)


def test_copies_give_the_same_results():
    model = build()
    expected = step(model)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert_all_close(step(twin), expected, tolerance=0)


def test_calls_from_several_python_threads():
    model, images = build().eval(), [IMAGE[:, :, offset:] for offset in range(8)]
    with using(threads=2), ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda image: step(model, image), images))
    for image, result in zip(images, results, strict=True):
        assert_all_close(result, step(model, image), tolerance=1e-6)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_data_loader_worker():
    model = build().eval().requires_grad_(False)
    with using(threads=2):  # the parent's OpenMP threads do not survive a fork
        expected = model(IMAGE)
    loader = DataLoader(
        [IMAGE], None, collate_fn=model, num_workers=1, multiprocessing_context="fork", timeout=60
    )
    assert_all_close(next(iter(loader)), expected, tolerance=1e-6)


def test_flop_counter_mode_counts_the_whole_model():
    with FlopCounterMode(display=False) as counter:
        build(depths=(1,), num_heads=(2,))(IMAGE)
    tokens, windows = 3 * 10 * 11, 3 * 3 * 3
    assert counter.get_total_flops() == 2 * (
        tokens * (48 * 8 + 12 * 8 * 8) + windows * 2 * 16 * 16 * 8
    )


@needs_export_flag
@each_version
def test_compiling_keeps_the_native_operators_in_one_graph(version):
    model = build(version, depths=(1, 1))
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_all_close(step(compiled), step(model))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert "mmswin::feed_forward_backward" in operators(lambda: step(compiled))
        assert_all_close(step(compiled, IMAGE[:, :, 5:, 9:]), step(model, IMAGE[:, :, 5:, 9:]))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_recorded_graphs_hold_standard_operators_only():
    model = build(depths=(1, 1)).eval()
    graphs = [torch.jit.trace(model, IMAGE, check_trace=False).inlined_graph]
    if torch.__version__ >= (2, 7):
        graphs.append(torch.export.export(model, (IMAGE,)).graph_module.print_readable(False))
    for graph in map(str, graphs):
        assert "softmax" in graph
        assert "mmswin::" not in graph
        assert "ops.mmswin" not in graph
