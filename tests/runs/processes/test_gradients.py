"""The gradients that DDP and FSDP hand to the optimiser."""

import copy
import itertools

import pytest
import torch
from mmengine import dist
from mmengine.config import Config
from mmengine.model import BaseModel, revert_sync_batchnorm
from mmengine.optim import OptimWrapper
from mmengine.registry import MODELS, DefaultScope

import mmswin
from mmswin.errors import ArgumentError
from mmswin.runs.batches import seed_generators
from mmswin.runs.config import load_config
from mmswin.runs.optim.groups import blocks_of
from mmswin.runs.processes import distributed
from mmswin.runs.processes.sharding import ShardedModel
from tests.helpers import randomise
from tests.runs.processes.ranks import WRAPPERS, in_ranks, needs_fork
from tests.runs.processes.small_families import FAMILIES, batch_for, small_model

pytestmark = [pytest.mark.slow, needs_fork]
TINY = {"embed_dims": 8, "depths": (1, 2, 1), "num_heads": (1, 1, 2), "window_size": 3}
OPTIONS = {
    "frozen_stages": (-1, 1),
    "with_cp": (False, True),
    "out_indices": ((0, 1, 2), (1,)),
    "find_unused_parameters": (False, True),
}


class Model(BaseModel):
    def __init__(self, backbone, has_unused):
        super().__init__()
        self.backbone = backbone
        self.scale = torch.nn.Parameter(torch.ones(()))
        self.unused = torch.nn.Linear(1, 1) if has_unused else None

    def forward(self, inputs, mode):
        return {"loss": self.scale * sum(each.sin().mean() for each in self.backbone(inputs))}


class Recorder(torch.optim.SGD):
    """Keeps the gradients, and leaves the weights alone."""

    def step(self):
        self.gradients = [each.grad for each in self.param_groups[0]["params"]]


def gradients(model, batches):
    """Of the last step. DDP reports a parameter that it missed only at the second."""
    parameters = dict(getattr(model, "module", model).named_parameters())
    optimiser = Recorder(parameters.values(), lr=1)
    for batch in batches:
        seed_generators(dist.get_rank())
        model.train().train_step(batch, OptimWrapper(optimiser))
    return {
        name: torch.zeros(each.numel())
        if gradient is None
        else getattr(gradient, "full_tensor", gradient.clone)().flatten()
        for (name, each), gradient in zip(parameters.items(), optimiser.gradients, strict=True)
    }


def compare_with_one_process(kind, fsdp, find_unused_parameters, **settings):
    torch.manual_seed(0)
    backbone = getattr(mmswin, kind)(**TINY, **settings, drop_path_rate=0.0)
    model = randomise(Model(backbone, find_unused_parameters))
    batches = torch.randn(2, 4, 3, 20, 28)
    expected = gradients(copy.deepcopy(model), [{"inputs": each} for each in batches])
    cfg = Config({"fsdp": fsdp, "find_unused_parameters": find_unused_parameters})
    halves = [{"inputs": each[dist.get_rank() :: 2]} for each in batches]
    found = gradients(distributed.wrap(cfg, model), halves)
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=1e-3)
    is_frozen = settings["frozen_stages"] == 2
    block = [value for name, value in expected.items() if ".stages.1.blocks.1." in name]
    assert torch.cat(block).any() != is_frozen
    for block in blocks_of(backbone) if fsdp else ():
        assert isinstance(block, torch.distributed.fsdp.FSDPModule)
        assert all(each.placements[0].is_shard() for each in block.parameters())


@pytest.mark.parametrize("fsdp", WRAPPERS)
def test_two_ranks_give_one_processs_gradients_with_every_mix_of_options(fsdp):
    def work():
        for values in itertools.product(*OPTIONS.values()):
            settings = dict(zip(OPTIONS, values, strict=True))
            print(settings, flush=True)  # shown if it fails
            compare_with_one_process("SwinTransformer", fsdp, **settings)
        for kind, frozen in [
            ("SwinTransformer", 2),
            ("SwinTransformerV2", 0),
            ("EquivariantSwin", 0),
        ]:
            settings = {"frozen_stages": frozen, "with_cp": True, "out_indices": (0, 1)}
            compare_with_one_process(kind, fsdp, False, **settings)

    in_ranks(work)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_gets_the_mean_of_its_ranks_gradients(family):
    """Rank 1's images have no objects, so it must reach every parameter without them."""
    cfg, model = small_model(family)

    def work():
        DefaultScope.get_instance("ranks", scope_name=cfg.default_scope)

        def batches(count):
            return [batch_for(cfg, dist.get_rank()) for _ in range(count)]

        expected = gradients(revert_sync_batchnorm(copy.deepcopy(model)), batches(1))
        own = torch.cat(list(expected.values()))
        dist.all_reduce_params(expected.values(), op="mean")
        assert not torch.allclose(own, torch.cat(list(expected.values())), rtol=0.01)
        for cfg.fsdp in (False, True)[: 1 + (torch.__version__ >= (2, 8))]:
            found = gradients(
                distributed.wrap(cfg, copy.deepcopy(model)), batches(1 if cfg.fsdp else 2)
            )
            torch.testing.assert_close(found, expected, atol=1e-5 * own.abs().max(), rtol=1e-3)

    in_ranks(work)


def test_swin_l_is_sharded_by_its_24_blocks_unless_torch_is_too_old():
    settings = load_config("upernet_swin-l_160k_ade20k-640x640").model.backbone
    with torch.device("meta"):
        backbone = MODELS.build(settings)
    if torch.__version__ < (2, 8):
        with pytest.raises(ArgumentError, match=r"--fsdp needs torch 2\.8"):
            ShardedModel(backbone)
    assert blocks_of(backbone) == [block for stage in backbone.stages for block in stage.blocks]
    assert len(blocks_of(backbone)) == 24
