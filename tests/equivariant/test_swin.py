"""The equivariant Swin's symmetry, with every parameter random."""

import numpy as np
import pytest
import torch
from torch import nn

import mmswin
from mmswin.equivariant.groups import Group
from mmswin.equivariant.swin import fields, frames
from mmswin.equivariant.swin.centred import CentredAttention, centred_windows
from mmswin.errors import ArgumentError
from tests.equivariant.helpers import EXACT, error, generators, small_swin, turned

D4 = Group.named("D4")
SIZES = [(224, 224), (64, 96), (61, 83), (5, 33)]
KINDS = ["oriented", "coupled", "irrepwise"]


@torch.no_grad()
def worst_error(model, size, elements=None, batch=1):
    group = model.group if model.output == "regular" else None
    images = torch.randn(batch, model.in_channels, *size).to(model.patch_embed.projection.weight)

    def run(x):
        torch.manual_seed(1)
        return model(x)

    plain = run(images)
    return max(
        error(moved, turned(element, each, group))
        for element in elements or model.group.elements[1:]
        for moved, each in zip(run(turned(element, images)), plain, strict=True)
    )


@pytest.fixture(scope="module", params=KINDS)
def trained_and_reloaded(request, tmp_path_factory):
    torch.manual_seed(0)
    model = small_swin(attention=request.param, depths=(2, 2, 2, 2), num_heads=(1, 2, 16, 16))
    assert worst_error(model, (61, 83), generators(D4)) < EXACT
    before = {name: value.clone() for name, value in model.named_parameters()}
    optimiser = torch.optim.AdamW(model.train().parameters(), lr=0.01, weight_decay=0)
    for _ in range(2):
        optimiser.zero_grad()
        maps = model(torch.randn(1, 3, 100, 115).double())
        sum((each * torch.randn_like(each)).sum() for each in maps).backward()
        optimiser.step()
    assert not any(torch.equal(before[name], value) for name, value in model.named_parameters())
    file = tmp_path_factory.mktemp("swin") / "model.pth"
    torch.save(model.state_dict(), file)
    again = small_swin(attention=request.param, depths=(2, 2, 2, 2), num_heads=(1, 2, 16, 16))
    again.load_state_dict(torch.load(file))
    assert all(map(torch.equal, again.parameters(), model.parameters()))
    return again


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("dtype", "limit"), [(torch.float64, EXACT), (torch.float32, 1e-5)])
def test_exact_after_training_saving_and_loading(trained_and_reloaded, size, dtype, limit):
    elements = generators(D4) if size == (224, 224) else None  # the others follow from these
    assert worst_error(trained_and_reloaded.to(dtype), size, elements) < limit


@pytest.mark.parametrize("attention", KINDS)
@pytest.mark.parametrize("group", [str(each) for each in D4.subgroups()[1:-1]])
def test_each_subgroup_has_its_symmetry_and_no_more(group, attention):
    model = small_swin(group, attention=attention, output="invariant")
    assert worst_error(model, (33, 42)) < EXACT
    outside = [element for element in D4.elements if element not in model.group]
    assert min(worst_error(model, (33, 42), [element]) for element in outside[:3]) > 1e-3


@pytest.mark.parametrize(
    "changes",
    [
        {"norm": "slice", "cross_weights": False},
        {"lift": True, "cross_weights": True},
        {"linear": "fourier", "patch_norm": False, "qkv_bias": False, "qk_scale": 0.3},
        {"use_abs_pos_embed": True, "pretrain_img_size": (20, 28), "in_channels": 1},
        {"small_map": "shrink_axis", "pad_after_shift": True},
        {"small_map": "shrink", "window_size": 4, "shift_size": 1},
        {"strides": (3, 3), "patch_size": 3, "act_cfg": {"type": "ReLU"}},
        {"group": "D2", "patch_size": (2, 3), "strides": None},
        {"attn_backend": "reference", "attention": "coupled", "window_size": 4},
        {"version": 2},
        {"version": 2, "small_map": "shrink_axis", "pretrained_window_sizes": 5},
    ],
    ids=str,
)
def test_exact_with_the_ordinary_swins_options(changes):
    model = small_swin(**changes)
    for size in [(21, 50), (1, 1), (24, 48)]:
        assert worst_error(model, size, generators(model.group)[-2:]) < EXACT


def test_exact_in_training_with_the_same_random_state():
    model = small_swin(drop_rate=0.3, drop_path_rate=0.5).train()
    images = torch.randn(4, 3, 9, 14).double()
    assert error(model(images)[-1], model(images)[-1]) > 0.1
    assert worst_error(model, (9, 14), batch=4) < EXACT


def untied_norm(self, x):
    return nn.functional.layer_norm(x, x.shape[-1:], torch.linspace(1, 2, x.shape[-1]).to(x))


@pytest.mark.parametrize(
    ("owner", "name", "replacement"),
    [
        (frames.Frames, "_flip", lambda self, orientation, x: x),
        (frames.Frames, "apply", lambda self, op, x: self.leave(list(map(op, self.enter(x))))),
        (fields.FieldNorm, "forward", untied_norm),
        (fields.FieldDropout, "forward", nn.Dropout.forward),
    ],
    ids=["one frame for all", "no transposition", "untied gains", "dropout by element"],
)
def test_plausible_designs_are_not_equivariant(monkeypatch, owner, name, replacement):
    monkeypatch.setattr(owner, name, replacement)
    assert worst_error(small_swin(drop_rate=0.2).train(), (29, 37)) > 0.05


def test_shapes_are_the_ordinary_swins_with_an_eighth_of_the_linear_parameters():
    with torch.device("meta"):
        ours, ordinary = mmswin.EquivariantSwin("D4", "tiny"), mmswin.SwinTransformer(arch="tiny")
        images = torch.empty(2, 3, 61, 83)
    assert [x.shape for x in ours(images)] == [x.shape for x in ordinary(images)]
    assert (ours.out_channels, ours.out_strides) == (ordinary.out_channels, ordinary.out_strides)
    assert [ours.heads_per_orientation(stage) for stage in range(4)] == [1, 1, 2, 3]
    assert dict(ours.named_parameters()).keys() == dict(ordinary.named_parameters()).keys()
    assert ours.no_weight_decay() == ordinary.no_weight_decay()
    linears = [name for name, each in ordinary.named_modules() if isinstance(each, nn.Linear)]
    for name in linears:
        sizes = [each.get_submodule(name).weight.numel() for each in (ours, ordinary)]
        assert 8 * sizes[0] == sizes[1]


@pytest.mark.parametrize(("group", "free"), [("D1", 91), ("C4", 43), ("D4", 28)])
def test_centred_heads_tie_their_position_bias(group, free):
    attention = small_swin(group, attention="coupled").stages[0].blocks[0].attn.w_msa
    assert len(attention.relative_position_bias_table) == free


def test_centred_windows_are_symmetric_and_alternate():
    assert [centred_windows(14, 7, shifted) for shifted in (False, True)] == [[7, 7], [4, 6, 4]]
    assert [centred_windows(6, 7, shifted) for shifted in (False, True)] == [[6], [3, 3]]
    for length, window, shifted in np.ndindex(30, 9, 2):
        widths = centred_windows(length + 1, window + 1, bool(shifted))
        assert (sum(widths), widths[::-1]) == (length + 1, widths)
        assert max(widths) <= window + 1


@pytest.mark.parametrize("backend", ["reference", "sdpa"])
def test_coupled_heads_are_global_attention_masked_to_the_windows(backend):
    model = small_swin("C4", attention="coupled", num_heads=(2, 2), attn_backend=backend)
    layer = model.stages[0].blocks[1].attn.w_msa
    assert isinstance(layer, CentredAttention)
    x = torch.randn(1, 14, 9, 16).double()
    row, column = torch.cartesian_prod(torch.arange(14), torch.arange(9)).T
    window = 3 * ((row + 2) // 6) + (column >= 4) + (column >= 5)  # 4, 6, 4 by 4, 1, 4
    down, across = row[:, None] - row + 6, column[:, None] - column + 6
    table = layer.relative_position_bias_table[layer.orbit_of_offset.value].view(13, 13, 2)
    bias = table[down.clamp(0, 12), across.clamp(0, 12)].permute(2, 0, 1)
    bias = bias.masked_fill(window[:, None] != window, -torch.inf)
    q, k, v = layer.qkv(x).view(126, 4, 3, 2, 2).permute(2, 3, 0, 1, 4).flatten(3)
    attended = (q @ k.mT / 8**0.5 + bias).softmax(-1) @ v
    expected = layer.proj(attended.view(2, 126, 4, 2).permute(1, 2, 0, 3).reshape(x.shape))
    assert error(layer(x), expected) < 1e-12


@pytest.mark.parametrize("group", ["D1", "C4", "D2", "D4"])
@pytest.mark.parametrize(
    "changes",
    # A norm over only three fields would magnify float32's rounding beyond the limit.
    [{}, {"norm": "slice", "qkv_bias": False, "embed_dims": 40}, {"attention": "irrepwise"}],
    ids=str,
)
def test_every_way_to_compute_gives_the_same_maps_and_gradients(group, changes):
    changes = {"group": group, "embed_dims": 24, **changes}
    exact = small_swin(linear="dense", attn_backend="reference", **changes)
    images = torch.randn(2, 3, 32, 36).double()
    weights = [torch.randn_like(each) for each in exact(images)]

    def results(model, x):
        with torch.no_grad():
            inferred = model(x)
        loss = sum((a * b).sum() for a, b in zip(model(x), weights, strict=True))
        return [*inferred, *torch.autograd.grad(loss, list(model.parameters()))]

    expected = results(exact, images)
    for options in [{}, {"linear": "fourier"}, {"with_cp": True, "attn_backend": "sdpa"}]:
        model = small_swin(**changes, **options).float()
        model.load_state_dict(exact.state_dict())
        assert max(map(error, results(model, images.float()), expected)) < 1e-4, options


@pytest.mark.parametrize("attention", KINDS)
def test_it_runs_in_low_precision_and_on_no_images(attention):
    model, images = small_swin(attention=attention).float(), torch.randn(1, 3, 20, 30)
    expected = model(images)[-1]
    assert model(images[:0])[-1].shape == (0, *expected.shape[1:])
    with torch.autocast("cpu", torch.bfloat16):
        assert error(model(images)[-1].float(), expected) < 0.2
    assert error(model.bfloat16()(images.bfloat16())[-1].float(), expected) < 0.2


def test_hooks_see_every_layer_in_inference():
    model, images = small_swin().float(), torch.randn(1, 3, 16, 16)
    with torch.no_grad():
        expected = model(images)[-1]
        for name, module in model.stages[0].named_modules():
            if name.endswith(
                ("norm1", "norm2", "norm", "attn", "w_msa", "qkv", "proj", "ffn", "n")
            ):
                with module.register_forward_hook(lambda module, inputs, output: output * 0.5):
                    assert error(model(images)[-1], expected) > 1e-3, name


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"group": "D6"}, "Use one of C1, .*D2@45, D4"),
        ({"embed_dims": 20, "num_heads": (1, 1)}, "Use 16 or 24"),
        ({"patch_size": (2, 4)}, "square patch_size"),
        ({"lift": True, "norm": "joint"}, "norm='slice'"),
        ({"output": "mean"}, "'regular'"),
        ({"atention": "coupled"}, "Did you mean 'attention'"),
        ({"embed_dim": 8}, "use 'embed_dims'"),
        ({"norm_cfg": {"type": "LN", "elementwise_affine": False}}, "norm_cfg"),
        ({"version": 2, "attention": "coupled"}, "only attention='oriented'"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises((ArgumentError, TypeError), match=message):
        small_swin(**arguments)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("attention", ["oriented", "coupled"])
def test_a_traced_model_computes_the_same(attention):
    model = small_swin("C2", attention=attention, depths=(2,), num_heads=(1,))
    images = torch.randn(3, 3, 35, 42).double()
    traced = torch.jit.trace(model, images[:2], check_trace=False)
    assert error(traced(images)[0], model(images)[0]) < EXACT


@torch.no_grad()
def test_a_new_embedding_passes_on_a_patchs_brightness():
    """An ordinary start gives little more than whether a flat patch is dark or bright."""
    embedding = mmswin.EquivariantSwin(embed_dims=48, depths=(1,), num_heads=(1,)).patch_embed
    greys = torch.linspace(-2, 2, 9).view(-1, 1, 1, 1).expand(-1, 3, 4, 4)

    def unevenness():
        steps = embedding(greys).flatten(1).diff(dim=0).norm(dim=1)
        return steps.max() / steps.min()

    assert unevenness() < 1.5
    embedding.projection.reset_parameters()
    embedding.norm.reset_parameters()
    assert unevenness() > 10
