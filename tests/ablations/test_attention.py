"""The ablations' attention, against definitions that go through the map token by token."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import mmswin
from mmswin.backbones.ablations import sliding
from mmswin.bench.memory import SavedTensors
from mmswin.errors import ConfigError, MMSwinError
from mmswin.explain.attention.weights import attention_at, require_known_windows
from mmswin.ops import native
from tests.ablations.variants import ALL, each, swin
from tests.helpers import assert_all_close


def shifted_layer(**options):
    return swin(**options).stages[0].blocks[1].attn.w_msa


def keys_of(method, size, window, query):
    """The places that a token attends to. Those past the map are Swin's unmasked padding."""
    axes = []
    for at, length in zip(query, size, strict=True):
        if method == "sliding":
            axes.append([i for i in range(length) if abs(i - at) <= window // 2])
        elif method in ("global", "performer"):
            axes.append(range(length))
        else:
            shift, padded = window // 2, range(length + -length % window)
            axes.append([i for i in padded if (i - shift) // window == (at - shift) // window])
    return torch.tensor(list(itertools.product(*axes)))


def by_definition(layer, x, window, attn_method="cyclic", use_query_key=True, **_):
    (batch, *size, channels), heads = x.shape, layer.num_heads
    projected = layer.qkv(F.pad(x, (0, 0, 0, window, 0, window)))
    parts = projected.unflatten(3, (-1, heads, channels // heads)).unbind(3)
    scale, table = (channels // heads) ** -0.5, getattr(layer, "relative_position_bias_table", None)
    outputs = []
    for query in itertools.product(*map(range, size)):
        places = keys_of(attn_method, size, window, query)
        q = parts[0][:, query[0], query[1], None]
        k, v = (parts[i][:, places[:, 0], places[:, 1]] for i in (use_query_key * 1, -1))
        scores = scale * (q * k).sum(3) if use_query_key else x.new_zeros(batch, len(places), heads)
        if table is not None:
            reach = window // 2 if attn_method == "sliding" else window - 1
            assert len(table) == (2 * reach + 1) ** 2
            down, across = (torch.tensor(query) - places + reach).unbind(1)
            scores = scores + table[down * (2 * reach + 1) + across]
        kernel = scores.exp()
        if attn_method == "performer":
            q, k = q * scale**0.5, k * scale**0.5
            q, k = ((t @ layer.random_features.T - (t * t).sum(3, True) / 2).exp() for t in (q, k))
            kernel = (q * k).mean(3)
        outputs.append((kernel[..., None] * v).sum(1) / kernel.sum(1)[..., None])
    return layer.proj(torch.stack(outputs, 1).reshape(x.shape))


def with_gradients(output, inputs):
    upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return [output, *torch.autograd.grad(output, inputs, upstream / output[..., 0].numel() ** 0.5)]


@each(ALL)
@pytest.mark.parametrize(("window", "size"), [(7, (9, 15)), (3, (6, 5)), (5, (1, 2))])
def test_outputs_and_gradients_follow_the_definition(options, window, size):
    x = torch.randn(2, *size, 8, requires_grad=True)
    layer = shifted_layer(window_size=window, **options)
    assert hasattr(layer, "relative_position_bias_table") == options.get(
        "use_rel_pos_bias", options.get("attn_method") not in ("global", "performer")
    )
    expected = with_gradients(by_definition(layer, x, window, **options), [x, *layer.parameters()])
    for backend in ("auto", "reference"):
        layer = shifted_layer(window_size=window, attn_backend=backend, **options)
        assert_all_close(with_gradients(layer(x), [x, *layer.parameters()]), expected, 2e-5)
        with torch.no_grad():
            assert_all_close([layer(x)], expected[:1], 2e-5)


@pytest.mark.parametrize(("window", "tile"), [(7, 7), (7, 1), (11, 4), (1, 4)])
def test_sliding_windows_reach_across_bands(monkeypatch, window, tile):
    monkeypatch.setattr(sliding, "_CPU_BUDGET", 0)
    layer = shifted_layer(attn_method="sliding", window_size=window)
    layer.tile = tile
    inputs = [x := torch.randn(2, 17, 6, 8, requires_grad=True), *layer.parameters()]
    expected = with_gradients(by_definition(layer, x, window, "sliding"), inputs)
    assert_all_close(with_gradients(layer(x), inputs), expected, 2e-5)
    with torch.no_grad():
        assert_all_close([layer(x)], expected[:1], 2e-5)


def test_sliding_windows_keep_only_their_projection_on_a_large_map():
    layer, x = shifted_layer(attn_method="sliding"), torch.randn(2, 200, 334, 8)
    with (saved := SavedTensors(layer)):
        layer(x)
    assert saved.bytes < 5.1 * 4 * x.numel()  # the input, qkv, and the input of the last linear


@each(ALL)
def test_a_backbone_runs_its_ablation_and_never_the_fused_attention(options, monkeypatch):
    image = torch.randn(2, 3, 45, 70)
    expected = swin(attn_backend="reference", **options)(image)
    shifts, original = [], native.attention_branch

    def spy(*arguments):
        shifts.append(arguments[-3])
        return original(*arguments)

    monkeypatch.setattr(native, "attention_branch", spy)
    assert_all_close(swin(**options)(image), expected)
    is_ordinary_if_unshifted = options == ALL["padded"] and native.refusal() is None
    assert set(shifts) == ({(0, 0)} if is_ordinary_if_unshifted else set())


@each(ALL)
def test_any_input_trains_every_parameter(options):
    model = swin(with_cp=True, **options).train()
    assert model(torch.randn(0, 3, 9, 9))[1].shape == (0, 16, 2, 2)
    assert model(torch.randn(1, 3, 1, 1))[1].shape == (1, 16, 1, 1)
    image = torch.randn(2, 3, 37, 61)
    sum((each * torch.randn_like(each)).sum() for each in model(image)).backward()
    for name, parameter in model.named_parameters():
        # In a weight, no row is idle either. A key's bias cancels in the softmax.
        rows = parameter.grad.flatten(1) if name.endswith("qkv.weight") else parameter.grad[None]
        assert rows.flatten(1).abs().amax(1).min() > 0, name
    with torch.no_grad():
        exact = model(image)
        with torch.autocast("cpu", torch.bfloat16):
            assert_all_close([each.float() for each in model(image)], exact, 0.4)
        assert_all_close([e.float() for e in model.bfloat16()(image.bfloat16())], exact, 0.4)


@settings(max_examples=25)
@given(
    size=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    window=st.integers(2, 7),
    shift=st.integers(1, 6),
    small_map=st.sampled_from(mmswin.ops.SMALL_MAP_RULES),
)
def test_padding_equals_the_cyclic_shift(size, window, shift, small_map):
    options = {"window_size": window, "shift_size": min(shift, window - 1), "small_map": small_map}
    cyclic, padded = swin(**options), swin(seed=1, attn_method="padded", **options)
    padded.load_state_dict(cyclic.state_dict())
    image = torch.randn(2, 3, *size)
    assert_all_close(padded(image), cyclic(image))


def test_the_performer_converges_to_softmax_attention():
    x = 0.5 * torch.randn(1, 6, 7, 8)
    exact = by_definition(shifted_layer(attn_method="global"), x, 7, "global")
    errors = [
        (shifted_layer(attn_method="performer", performer_features=count)(x) - exact).std()
        for count in (2**4, 2**10, 2**16)
    ]
    # An unbiased estimate gains a factor of 8 at each step.
    assert errors[0] > 4 * errors[1] > 16 * errors[2]
    assert errors[2] < 0.1 * exact.flatten(1, 2).std(1).mean()


def test_the_performers_features_are_orthogonal_and_repeatable():
    features = shifted_layer(attn_method="performer", performer_features=10).random_features
    products = features[4:8] @ features[4:8].T
    assert_all_close([products], [products.diag().diag()], 1e-5)
    torch.manual_seed(5)
    layer = shifted_layer(attn_method="performer", performer_features=10)
    assert torch.equal(layer.random_features, features)
    assert layer(1e3 * torch.randn(1, 5, 5, 8)).isfinite().all()


@pytest.mark.parametrize("method", ["cyclic", "padded", "sliding", "global"])
def test_attention_dropout_applies_in_training_only(method):
    options, x = {"attn_method": method, "use_rel_pos_bias": False}, torch.randn(1, 9, 9, 8)
    layer = shifted_layer(attn_drop_rate=0.5, **options)
    assert_all_close([layer(x)], [shifted_layer(**options)(x)], 1e-5)
    assert (layer(x) - layer.train()(x)).abs().max() > 0.05


@each({name: ALL[name] for name in ("no query-key", "padded", "sliding", "performer")})
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_one_trace_serves_every_size(options):
    model = swin(out_indices=0, **options)
    traced = torch.jit.trace(model, torch.randn(1, 3, 32, 32), check_trace=False)
    image = torch.randn(2, 3, 45, 70)
    assert_all_close(traced(image), model(image))


@each(ALL)
def test_attention_is_drawn_rightly_or_refused(options):
    backbone, calls = swin(out_indices=0, **options), []
    if options.get("attn_method") in ("sliding", "performer", "global"):
        with pytest.raises(ConfigError, match="grid of windows"):
            require_known_windows(backbone)
        return
    require_known_windows(backbone)
    layer = backbone.stages[0].blocks[1].attn.w_msa
    layer.register_forward_hook(lambda _, inputs, output: calls.append((*inputs, output)))
    found = attention_at(backbone, torch.randn(3, 37, 61), 35, 2)[1]
    ((tokens, output),) = calls
    values = layer.qkv(F.pad(tokens, (0, 0, 0, 7, 0, 7)))[0, ..., -8:]
    window = values[found.places[0][:, None], found.places[1]].unflatten(2, (2, 4))
    mixed = torch.einsum("hrc,rchd->hd", found.weights, window).flatten()
    assert_all_close([layer.proj(mixed)], [output[0][found.token]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attn_method": "slide"}, "Did you mean 'sliding'"),
        ({"attn_metod": "sliding"}, "Did you mean 'attn_method'"),
        ({"use_query_key": "False"}, "True or False"),
        ({"use_query_key": False, "use_rel_pos_bias": False}, "Keep one of the two terms"),
        ({"use_query_key": False, "attn_method": "global"}, "attn_method='global' has none"),
        ({"use_query_key": False, "qk_scale": 2}, "Remove qk_scale"),
        ({"attn_method": "performer", "use_rel_pos_bias": True}, "no window"),
        ({"attn_method": "performer", "performer_features": 0}, "at least 1"),
        ({"attn_method": "performer", "attn_drop_rate": 0.1}, "attn_drop_rate"),
        ({"performer_features": 64}, "needs attn_method='performer'"),
        ({"attn_method": "sliding", "window_size": 8}, "must be odd"),
        ({"attn_method": "sliding", "shift_size": 3}, "Remove shift_size"),
        ({"attn_method": "padded", "pad_after_shift": True}, "Remove pad_after_shift"),
        ({"attn_method": "global", "attn_backend": "cpu"}, "no kernel in attn_backend='cpu'"),
    ],
    ids=lambda value: ",".join(value) if isinstance(value, dict) else "",
)
def test_impossible_combinations_are_refused(options, message):
    with pytest.raises(MMSwinError, match=message):
        swin(**options)


@pytest.mark.parametrize("kind", ["SwinTransformerV2", "EquivariantSwin", "EquivariantSwinV2"])
def test_other_backbones_refuse_the_options(kind):
    for name in mmswin.backbones.ablations.Ablation._fields:
        with pytest.raises(MMSwinError, match=r"arguments of mmswin\.SwinTransformer only"):
            getattr(mmswin, kind)(**{name: False})
