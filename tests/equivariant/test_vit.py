import copy

import pytest
import torch
import torch.nn.functional as F
from mmengine.runner import load_checkpoint
from safetensors.torch import save_file
from torch import nn

from mmswin import EquivariantViT
from mmswin.equivariant.groups import Group
from mmswin.equivariant.raster import turn_image
from mmswin.equivariant.vit.grids import Grid
from mmswin.errors import ArgumentError, CheckpointError, UnknownArgumentError
from tests.equivariant.helpers import EXACT, GROUPS, error, generators, scramble

D4 = Group.named("D4")


def small(group="D4", **changes):
    root = changes.get("restricted_from") or group
    width = 4 * len(Group.named(root if isinstance(root, str) else root[0]))
    sizes = {
        "img_size": 12,
        "patch_size": 4,
        "embed_dims": width,
        "depth": 2,
        "num_heads": 2,
        "mlp_ratio": 1,
    }
    return EquivariantViT(group, **{"num_classes": 5, **sizes, **changes})


def images(size=12, count=2):
    return torch.randn(count, 3, size, size, dtype=torch.float64)


def worst_error_on_samples(model):
    """Of the patch tokens, the class token and the logits."""
    patches, errors = model.grid(images()), []
    pixels, centres = model.grid.gsets(model.group)
    tokens = model.encode(patches)
    for each in generators(model.group):
        moved = model.encode(centres.act(each, pixels.act(each, patches, 2), 1))
        expected = model.representation.act(each, tokens)
        logits = [model.head(model.invariants(x[:, 0])) for x in (moved, tokens)]
        errors += [error(moved[:, 1:], centres.act(each, expected[:, 1:], 1)), error(*logits)]
        errors.append(error(moved[:, 0], expected[:, 0]))
    return max(errors)


def train(model, steps=2):
    optimiser = torch.optim.AdamW(model.parameters(), lr=0.05)
    for _ in range(steps):
        optimiser.zero_grad()
        F.cross_entropy(model(images()), torch.tensor([0, 3])).backward()
        assert all(parameter.grad is not None for parameter in model.parameters())
        optimiser.step()


@pytest.mark.parametrize("attention", ["coupled", "irrepwise"])
@pytest.mark.parametrize("name", GROUPS)
def test_exact_when_random_and_after_training_saving_and_loading(name, attention, tmp_path):
    model = scramble(small(name, attention=attention))
    assert worst_error_on_samples(model) < EXACT
    train(model)
    torch.save(model.state_dict(), tmp_path / "model.pth")
    loaded = small(name, attention=attention).double()
    loaded.load_state_dict(torch.load(tmp_path / "model.pth"))
    assert worst_error_on_samples(loaded) < EXACT
    x = images()
    assert torch.equal(loaded(x), model(x))


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("D4", {"grid": "rings", "gset": ["C1", "D1", "D2@45", "D4"]}),
        ("D2", {"grid": "hexagonal", "gset": {"C2": 3, "D1": 2}}),
        ("D3@30", {"grid": "hex", "gset": "D1@90"}),
        ("D2@45", {"grid": "square", "patch_size": 3}),
        ("D5@7", {"gset": "C5"}),
        ("C24", {}),
    ],
)
def test_exact_on_other_grids_and_gsets(name, changes):
    assert worst_error_on_samples(scramble(small(name, **changes))) < EXACT


@pytest.mark.parametrize("name", [*map(str, D4.subgroups()), "C6", "D6", "D8"])
def test_logits_ignore_exactly_the_flips_and_quarter_turns_in_the_group(name):
    model, x = scramble(small(name)), images()
    for each in D4.elements:
        difference = error(model(turn_image(each, x)), model(x))
        assert difference < EXACT if each in model.group else difference > 1e-4, each


@pytest.mark.parametrize("name", ["D6", "D5"])
def test_samples_of_a_turned_image_are_the_turned_samples(name):
    model, steps = small(name, img_size=48, patch_size=8).double(), torch.linspace(-1, 1, 48)
    smooth = torch.sin(2 * steps[:, None] + steps + 0.3).expand(1, 3, -1, -1).double()
    pixels, centres = model.grid.gsets(model.group)
    for each in model.group.elements:
        expected = centres.act(each, pixels.act(each, model.grid(smooth), 2), 1)
        assert error(model.grid(turn_image(each, smooth)), expected) < 0.01


def test_the_hexagonal_grid_is_the_papers():
    grid = Grid("hexagonal", Group.named("D6"), img_size=256, patch_size=16)
    places = grid.places.exact
    assert places.shape == (217, 217, 2)
    assert len(places.flatten(0, 1).round(decimals=4).unique(dim=0)) == 42_073
    assert places.norm(dim=-1).max() == pytest.approx(127.5)


def test_without_symmetry_it_is_torchvisions_vit():
    vision = pytest.importorskip("torchvision.models.vision_transformer")
    ours = scramble(small("C1", embed_dims=8, mlp_ratio=2))
    norm = lambda width: nn.LayerNorm(width, eps=1e-5)  # noqa: E731
    theirs = vision.VisionTransformer(12, 4, 2, 2, 8, 16, num_classes=5, norm_layer=norm).double()
    kernel, bias = ours.embedding.patch.dense()
    state = {
        "class_token": ours.embedding.cls_token.view(1, 1, 8),
        "conv_proj.weight": kernel.transpose(1, 2).unflatten(2, (4, 4)),
        "conv_proj.bias": bias,
        "encoder.pos_embedding": F.pad(ours.embedding.position.dense()[0], (0, 0, 1, 0)).permute(
            2, 1, 0
        ),
    }
    parts = {"encoder.ln.": ours.norm.per_channel(), "heads.head.": ours.head.parameters()}
    for index, block in enumerate(ours.blocks):
        start = f"encoder.layers.encoder_layer_{index}."
        parts[start + "ln_1."] = block.norm1.per_channel()
        parts[start + "ln_2."] = block.norm2.per_channel()
        parts[start + "self_attention.in_proj_"] = block.attn.qkv.dense()
        parts[start + "self_attention.out_proj."] = block.attn.proj.dense()
        parts[start + "mlp.0."], parts[start + "mlp.3."] = block.up.dense(), block.down.dense()
    for start, (weight, bias) in parts.items():
        state.update({start + "weight": weight, start + "bias": bias})
    theirs.load_state_dict(state)
    x = images()
    assert error(ours(x), theirs(x)) < EXACT


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("D4", {"gset": ["C1", "D1", "C4"]}),
        ("D6", {}),
        ("C12", {"gset": ["C1", "C3"]}),
        ("D5", {}),
    ],
)
def test_restriction_to_every_subgroup_keeps_the_function(name, changes):
    model, x = scramble(small(name, **changes)), images()
    for subgroup in model.group.subgroups():
        restricted = model.restrict(subgroup)
        assert restricted.group == subgroup
        assert error(restricted(x), model(x)) < EXACT, subgroup


def test_a_restricted_model_trains_on_with_less_symmetry_and_restricts_again():
    model, x = scramble(small("D4")), images()
    before, random_state = model(x), torch.get_rng_state()
    diagonal = model.restrict("D1@45")
    assert torch.equal(torch.get_rng_state(), random_state)
    train(diagonal)
    assert torch.equal(model(x), before)
    for each in D4.elements:
        difference = error(diagonal(turn_image(each, x)), diagonal(x))
        assert difference < EXACT if each in diagonal.group else difference > 1e-4, each
    assert error(diagonal.restrict("C1")(x), diagonal(x)) < EXACT


@pytest.mark.parametrize("suffix", [".pth", ".safetensors"])
def test_a_config_restricts_a_checkpoint_as_it_loads(tmp_path, suffix):
    model, x, file = scramble(small("D4")), images(), str(tmp_path / f"d4{suffix}")
    state = {f"backbone.{key}": value for key, value in model.state_dict().items()}
    save_file(state, file) if suffix == ".safetensors" else torch.save({"state_dict": state}, file)
    changes = {
        "restricted_from": ["D4", "C4"],
        "init_cfg": {"type": "Pretrained", "checkpoint": file},
    }

    started = small("C2", **changes).double()
    started.init_weights()
    assert error(started(x), model(x)) < EXACT

    loaded = nn.ModuleDict({"backbone": small("C2", **changes).double()})
    load_checkpoint(loaded, file, strict=True)
    assert error(loaded.backbone(x), model(x)) < EXACT

    other_classes = small("C2", num_classes=7, **changes).double()
    other_classes.init_weights()
    assert torch.equal(other_classes.norm.weight, started.norm.weight)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"group": "D2@45"}, "group='D2', but this one has group='D2@45'"),
        ({"attention": "irrepwise"}, "attention='coupled', but"),
        ({"num_heads": 1}, "num_heads=2, but"),
        ({"group": "C2"}, r"restricted_from=\['D2'\]"),
    ],
)
def test_weights_of_another_design_are_refused_even_if_their_shapes_fit(changes, message):
    model = small(**{"group": "D2", **changes})
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(CheckpointError, match=message):
        model.load_state_dict(small("D2").state_dict(), strict=False)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize("key", ["stored_design", "blocks.1.up.weights.E1"])
def test_partial_weights_are_refused(key):
    state = small().state_dict()
    del state[key]
    with pytest.raises(CheckpointError, match=f"lacks {key}"):
        small().load_state_dict(state, strict=False)


@pytest.mark.parametrize("name", ["C1", "D1", "C4", "D4", "C6", "D6", "D7"])
def test_the_defaults_classify_with_about_half_a_million_parameters(name):
    model = EquivariantViT(group=name, num_classes=38)
    assert 0.4e6 < sum(parameter.numel() for parameter in model.parameters()) < 0.6e6
    assert model(torch.randn(1, 3, 256, 256)).shape == (1, 38)


@pytest.mark.parametrize("grid", ["square", "hexagonal"])
def test_it_runs_in_low_precision_on_flat_images_and_on_none(grid):
    model = small("D2", grid=grid)
    with torch.autocast("cpu", torch.bfloat16):
        model(torch.zeros(2, 3, 12, 12)).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert model(torch.zeros(0, 3, 12, 12)).shape == (0, 5)
    assert model.bfloat16()(images().bfloat16()).dtype == torch.bfloat16
    assert worst_error_on_samples(scramble(model)) < EXACT  # the constants have lost nothing


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"group": "D6", "grid": "square"},
            "grid='hexagonal', or keep the grid and use group='D4'",
        ),
        ({"group": "C4", "grid": "hex"}, "grid='square', or keep the grid and use group='C3'"),
        ({"group": "D5", "grid": "square"}, "grid='rings'"),
        ({"embed_dims": 100}, "embed_dims=96 or 120"),
        ({"img_size": 100, "patch_size": 16}, "img_size=96 or 112, or patch_size=20"),
        ({"img_size": (64, 96)}, "side of a square"),
        ({"group": "D6", "img_size": 16, "patch_size": 12}, "patch_size from 2 to half"),
        ({"gset": "C3"}, "not a subgroup of D4. Its subgroups are C1, C2, D1"),
        ({"gset": 4}, "gset must name subgroups"),
        ({"attention": "irrep-wise"}, "Did you mean 'irrepwise'"),
        ({"group": "D4", "restricted_from": "C4"}, "not a subgroup of C4"),
        ({"group": "C4", "restricted_from": "D4", "attention": "irrepwise"}, "attention='coupled'"),
    ],
)
def test_an_impossible_choice_is_refused_with_the_nearest_valid_ones(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        EquivariantViT(**arguments)


def test_other_mistakes_are_named():
    with pytest.raises(UnknownArgumentError, match="Did you mean 'embed_dims'"):
        EquivariantViT(embed_dim=96)
    with pytest.raises(ArgumentError, match=r"\[batch, 3, 12, 12\]"):
        small()(images(16))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_low_precision_grid_samples_the_same_places(dtype):
    grid, x = Grid("hexagonal", Group.named("D6"), 128, 16), images(128, 1).to(dtype)
    expected = grid(x.float()).to(dtype)
    assert torch.equal(grid.to(dtype)(x), expected)
