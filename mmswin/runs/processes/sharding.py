"""FSDP, with each of the backbone's blocks as a unit, behind ordinary checkpoints."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from mmengine import dist
from mmengine.device import get_device
from torch import Tensor, nn

from mmswin.errors import ArgumentError
from mmswin.ops.fusion import share_fused_form
from mmswin.registry import MODEL_WRAPPERS
from mmswin.runs.optim.groups import blocks_of


@MODEL_WRAPPERS.register_module()
class ShardedModel(nn.Module):
    """Spreads weights, gradients and the optimiser's state over the processes.

    That happens at the first training step. Until then the model and its optimiser are ordinary,
    so they are initialised, loaded and resumed as ever. Save only inside ``gathered``.
    """

    def __init__(self, module: nn.Module, find_unused_parameters: bool = False) -> None:
        super().__init__()
        require_fsdp(find_unused_parameters)
        self.module: Any = module
        self._blocks: list[Any] = blocks_of(getattr(module, "backbone", module))
        if not self._blocks:
            raise ArgumentError("--fsdp needs a backbone made of blocks: a Swin, ViT or ResNet.")
        self._has_unused = find_unused_parameters
        self._shapes: dict[str, torch.Size] = {}  # filled by sharding
        self._is_whole = False

    def train_step(self, data: Any, optim_wrapper: Any) -> dict[str, Tensor]:
        if not self._shapes:
            self._shard(optim_wrapper)
        return self.module.train_step(data, optim_wrapper)

    def val_step(self, data: Any) -> list[Any]:
        return self.module.val_step(data)

    def test_step(self, data: Any) -> list[Any]:
        return self.module.test_step(data)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def train(self, mode: bool = True) -> "ShardedModel":
        # In sliding windows each rank calls a block a different number of times, so evaluation
        # must not communicate.
        self._keep_whole(not mode)
        return super().train(mode)

    @contextmanager
    def gathered(self, optimiser_state: dict[Tensor, Any]) -> Iterator[None]:
        """Give the main process whole tensors, on its CPU. Every rank must enter."""
        self._keep_whole(False)
        with ExitStack() as undo:
            undo.callback(self._keep_whole, not self.training)

            def swap(holder: dict[str, Any], key: str, shape: torch.Size) -> None:
                shard = holder[key]
                whole = shard.detach().full_tensor()
                if dist.is_main_process():
                    holder[key] = whole.cpu().reshape(shape)
                    undo.callback(holder.__setitem__, key, shard)

            for name, shape in self._shapes.items():
                owner, _, leaf = name.rpartition(".")
                parameters = self.module.get_submodule(owner)._parameters
                state = optimiser_state.get(parameters[leaf], {})
                for key in [key for key in state if hasattr(state[key], "full_tensor")]:
                    swap(state, key, shape)
                swap(parameters, leaf, shape)
            yield

    def _keep_whole(self, whole: bool) -> None:
        if not self._shapes or whole == self._is_whole:
            return
        self._is_whole = whole
        for block in self._blocks:
            block.set_reshard_after_forward(not whole)
        for unit in (self.module, *self._blocks):
            unit.unshard() if whole else unit.reshard()

    def _shard(self, optim_wrapper: Any) -> None:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        before = dict(self.module.named_parameters(remove_duplicate=False))
        self._shapes = {name: parameter.shape for name, parameter in before.items()}
        for parameter in before.values():  # FSDP takes no scalar, such as ATSS's scales
            parameter.data = torch.atleast_1d(parameter.data).contiguous()
        mesh = init_device_mesh(get_device(), (dist.get_world_size(),))
        for unit in (*self._blocks, self.module):
            kind = type(unit)
            fully_shard(unit, mesh=mesh)  # which gives it a subclass
            share_fused_form(kind, type(unit))
        if self._has_unused:
            self.module.set_reduce_scatter_unused_params(True)

        after = dict(self.module.named_parameters(remove_duplicate=False))
        _move_optimiser(optim_wrapper.optimizer, {before[name]: after[name] for name in before})
        if getattr(optim_wrapper, "grad_name", None) == "grad_norm":
            optim_wrapper.clip_func = partial(_clip_by_whole_norm, optim_wrapper.clip_func)


def require_fsdp(with_unused_parameters: bool) -> None:
    from torch.distributed import fsdp

    if torch.__version__ < "2.8":
        raise ArgumentError(
            f"--fsdp needs torch 2.8 or later, and this is {torch.__version__}. Upgrade torch, or "
            "leave the flag out."
        )
    if with_unused_parameters and not hasattr(fsdp.FSDPModule, "set_reduce_scatter_unused_params"):
        raise ArgumentError(
            f"--fsdp cannot find_unused_parameters on torch {torch.__version__}. Upgrade torch, or "
            "leave one of the two out."
        )


def _move_optimiser(optimiser: torch.optim.Optimizer, shards: dict[Tensor, Any]) -> None:
    """Make it update the shards, with the state and gradients that a resumed run has."""
    from torch.distributed.tensor import distribute_tensor

    def spread(whole: Tensor, like: Any) -> Tensor:
        return distribute_tensor(whole.reshape(like.shape), like.device_mesh, like.placements)

    for group in optimiser.param_groups:
        for parameter in group["params"]:
            shard = shards[parameter]
            if parameter.grad is not None:
                shard.grad = spread(parameter.grad, shard)
            for key, value in optimiser.state.pop(parameter, {}).items():
                is_elementwise = torch.is_tensor(value) and value.numel() == shard.numel()
                is_shared = key == "step" or not is_elementwise
                optimiser.state[shard][key] = value if is_shared else spread(value, shard)
        group["params"] = [shards[parameter] for parameter in group["params"]]


def _clip_by_whole_norm(clip: Any, *args: Any, **kwargs: Any) -> Tensor:
    """torch clips by the whole norm, but returns this rank's part of it, which would be logged."""
    return clip(*args, **kwargs).full_tensor()
