"""Patches to torch's classes and functions, and function modes, under the default back end."""

import contextlib
import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode

import mmswin
from mmswin.backbones.swin import FeedForward, WindowAttention
from mmswin.errors import BackendError
from tests.helpers import ROOT, assert_all_close, randomise, run_python
from tests.native import needs_kernels, operators, random_tensors

pytestmark = needs_kernels
TINY = {"embed_dims": 8, "depths": (2, 1), "num_heads": (2, 2), "window_size": 4}
SDPA = "scaled_dot_product_attention"
IMAGE = random_tensors((2, 3, 21, 26))[0]  # every map is padded


def build(kind="SwinTransformer", **options):
    return randomise(getattr(mmswin, kind)(**TINY, **options)).eval()


def changed(function):
    """No norm undoes this change, and a zero token no longer gives a linear layer's bias."""

    @functools.wraps(function)
    def call(*arguments, **options):
        result = function(*arguments, **options)
        return result + 0.1 * result.cos()

    return call


class Changing(TorchFunctionMode):
    def __init__(self, target):
        super().__init__()
        self.target = target

    def __torch_function__(self, function, types, args=(), kwargs=None):
        return (changed(function) if function is self.target else function)(*args, **kwargs or {})


@contextlib.contextmanager
def patched(owner, name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, changed(getattr(owner, name)))
        yield


PATCHED = {
    nn.GELU: ("forward", "__call__"),
    nn.Linear: ("forward",),
    nn.LayerNorm: ("forward",),
    nn.Conv2d: ("forward", "_conv_forward"),
    nn.Dropout: ("forward",),
    nn.Sequential: ("forward",),
    FeedForward: ("forward",),
    WindowAttention: ("forward", "attend"),
    F: ("gelu", "linear", "layer_norm", "conv2d", "dropout", SDPA),
    torch: ("layer_norm",),
}
CHANGES = {
    **{
        f"{'F' if owner is F else owner.__name__}.{name}": functools.partial(patched, owner, name)
        for owner, names in PATCHED.items()
        for name in names
    },
    "a mode on gelu": lambda: Changing(F.gelu),
    "a mode on linear": lambda: Changing(F.linear),
    "a mode on attention": lambda: Changing(getattr(F, SDPA)),
}
# What each model never calls.
UNUSED = {
    "SwinTransformer": (),
    "SwinTransformerV2": ("WindowAttention.",),
    "EquivariantSwin": ("F.drop", "Linear", "LayerNorm", "Drop", "Feed", "Window"),
}


@pytest.mark.parametrize(
    ("kind", "change"),
    [(kind, name) for kind in UNUSED for name in CHANGES if not name.startswith(UNUSED[kind])],
)
@torch.no_grad()
def test_a_change_takes_effect_as_on_torchs_own_operators(kind, change):
    default, standard = build(kind), build(kind, attn_backend="sdpa")
    before = default(IMAGE)
    with CHANGES[change]():
        during = default(IMAGE)
        assert_all_close(during, standard(IMAGE))
    assert (during[-1] - before[-1]).abs().max() > 1e-3
    assert_all_close(default(IMAGE), before, 0)


@pytest.mark.parametrize(
    "change", ["GELU.forward", "Linear.forward", "F.gelu", "F.linear", "a mode on linear"]
)
def test_outputs_and_gradients_are_those_of_mmdets_swin_under_the_same_change(change):
    from mmdet.models.backbones import SwinTransformer as Builtin

    ours, theirs = build(), Builtin(**TINY, out_indices=(0, 1))
    theirs.load_state_dict(ours.state_dict(), strict=False)
    theirs.eval()

    def results(model):
        with CHANGES[change]():
            outputs = model(IMAGE)
        loss = sum(each.sin().mean() for each in outputs)
        return [*outputs, *torch.autograd.grad(loss, list(model.parameters()))]

    assert_all_close(results(ours), results(theirs))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_trace_records_the_patch_for_padded_tokens_too():
    model = build(out_indices=0)
    with CHANGES["Linear.forward"]():
        traced, expected = torch.jit.trace(model, IMAGE, check_trace=False), model(IMAGE)
    assert_all_close(traced(IMAGE), expected)


@pytest.mark.skipif(torch.__version__ < (2, 7), reason="older torch compiles nothing native")
@torch.no_grad()
def test_a_compiled_model_notices_a_later_patch():
    block = build().stages[0].blocks[0]
    compiled, x = torch.compile(block, backend="eager", fullgraph=True), torch.randn(1, 5, 6, 8)
    before = compiled(x)
    with CHANGES["F.gelu"]():
        patched = compiled(x)
        assert_all_close([patched], [block(x)])
    with CHANGES["a mode on gelu"]():  # torch applies it both when recording and when running
        in_mode = compiled(x)
    assert min((each - before).abs().max() for each in (patched, in_mode)) > 1e-3
    torch.compiler.reset()


@pytest.mark.parametrize("change", ["GELU.forward", "F.gelu", "a mode on gelu"])
def test_with_cp_recomputes_the_same_operators_after_the_change_has_ended(change, monkeypatch):
    monkeypatch.setitem(globals(), "changed", lambda f: lambda *args, **more: f(*args, **more))

    def gradients(with_cp):
        model = build(with_cp=with_cp)
        with CHANGES[change]():
            outputs = model(IMAGE)
        return torch.autograd.grad(sum(out.sin().mean() for out in outputs), [*model.parameters()])

    assert_all_close(gradients(True), gradients(False))


def test_only_the_part_concerned_leaves_the_kernels():
    model = build()
    with CHANGES["GELU.forward"]():
        assert "mmswin::attention_branch" in operators(lambda: model(IMAGE))
    with torch.device("cpu"):  # which is a function mode too
        assert {"mmswin::attention_branch", "mmswin::feed_forward"} <= operators(
            lambda: model(IMAGE)
        )


@pytest.mark.parametrize(
    ("change", "reason"),
    [("a mode on gelu", "TorchFunctionMode"), (f"F.{SDPA}", "patched")],
)
def test_the_named_back_end_says_what_it_would_bypass(change, reason):
    model = build(attn_backend="cpu")
    with CHANGES[change](), pytest.raises(BackendError, match=reason):
        model(IMAGE)


@pytest.mark.slow
def test_patches_before_the_import_count_and_the_import_needs_no_private_name_of_torch():
    program = f"""
        import gc
        gc.disable()
        import functools, sys, torch, mmengine.model
        from torch.utils import _python_dispatch as dispatch

        gelu = torch.nn.GELU.forward
        torch.nn.GELU.forward = functools.wraps(gelu)(lambda self, x: gelu(self, x) + 1)
        sys.modules["torch._weights_only_unpickler"] = None
        hidden = vars(dispatch).pop("_get_current_dispatch_mode_stack")
        from mmswin import SwinTransformer
        from tests.helpers import assert_all_close, randomise
        dispatch._get_current_dispatch_mode_stack = hidden

        models = [SwinTransformer(**{TINY}, attn_backend=name) for name in ("auto", "sdpa")]
        image = torch.randn(1, 3, 20, 20)
        assert_all_close(*(randomise(model).eval()(image) for model in models))
    """
    run_python(program, cwd=ROOT)
