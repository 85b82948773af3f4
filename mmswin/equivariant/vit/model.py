"""The registered ViT: its arguments, its head, and how it gets weights."""

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.logging import print_log
from torch import Tensor, nn

from mmswin.backbones import arguments
from mmswin.backbones.weights import InitCfg, read_pretrained, split_init_cfg
from mmswin.checkpoint.design import StoresDesign
from mmswin.checkpoint.read import UNNAMED
from mmswin.equivariant.groups import Group
from mmswin.equivariant.stored import find_model
from mmswin.equivariant.vit.design import GSetChoice, complete
from mmswin.equivariant.vit.network import Network
from mmswin.equivariant.vit.weights import fit_weights
from mmswin.errors import ArgumentError
from mmswin.registry import MODELS


@MODELS.register_module()
class EquivariantViT(Network, StoresDesign):
    """A vision transformer whose prediction is the same for every turn and flip in a group.

    Args:
        group: ``'Cn'`` or ``'Dn'``. ``'C1'`` gives an ordinary ViT.
        grid: ``'square'`` (subgroups of D4), ``'hexagonal'`` (subgroups of D6) or ``'rings'``. By
            default, the first of them that has the group's symmetry.
        img_size: The side of the square images.
        num_classes: The number of logits. With ``None`` the model is an mmpretrain backbone, and
            returns a tuple of one ``[B, out_channels]`` tensor of invariant features.
        patch_size: The side or diameter of a patch: 16, or an eighth of a smaller image.
        in_channels: Channels of the image.
        embed_dims: Channels of a token: a multiple of the group's size times ``num_heads``. The
            default gives every group about the same number of parameters.
        depth: The number of blocks.
        num_heads: Attention heads; with irrep-wise attention, for each irrep.
        attention: ``'coupled'`` or ``'irrepwise'``.
        gset: Where the MLP's nonlinearity acts, as the subgroups H of its coset spaces G/H. A name
            or a list gives equally many copies of each; a dict gives the number of copies.
        mlp_ratio: The G-set's size over ``embed_dims``, unless ``gset`` is a dict.
        drop_path_rate: Stochastic depth of the last block; it grows linearly from 0.
        restricted_from: The larger group (or several, in turn) of the model that this one is the
            restriction of. The other arguments are then that model's, and its checkpoints load.
        init_cfg: ``dict(type='Pretrained', checkpoint=...)``, for ``init_weights`` to load.
    """

    def __init__(
        self,
        group: str | Group = "D4",
        grid: str = "auto",
        img_size: int = 256,
        num_classes: int | None = None,
        *,
        patch_size: int | None = None,
        in_channels: int = 3,
        embed_dims: int | None = None,
        depth: int = 6,
        num_heads: int = 3,
        attention: str = "coupled",
        gset: GSetChoice = "C1",
        mlp_ratio: float = 4,
        drop_path_rate: float = 0.0,
        restricted_from: str | Sequence[str] | None = None,
        init_cfg: InitCfg | None = None,
        **unknown: Any,
    ) -> None:
        arguments.reject_leftovers(EquivariantViT, unknown)
        design = complete(
            group=group,
            restricted_from=restricted_from,
            grid=grid,
            img_size=img_size,
            patch_size=patch_size,
            in_channels=in_channels,
            embed_dims=embed_dims,
            depth=depth,
            num_heads=num_heads,
            attention=attention,
            gset=gset,
            mlp_ratio=mlp_ratio,
        )
        super().__init__(design, arguments.rate("drop_path_rate", drop_path_rate))
        self.drop_path_rate, self.num_classes, self.init_cfg = drop_path_rate, num_classes, init_cfg
        self.out_channels = self.invariants.out_channels
        self.head = None
        if num_classes is not None:
            self.head = nn.Linear(self.out_channels, arguments.integer("num_classes", num_classes))
        self.store_design(design._asdict())

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor]:
        channels, size = self.design.in_channels, self.design.img_size
        if images.shape[1:] != (channels, size, size):
            raise ArgumentError(
                f"This EquivariantViT takes [batch, {channels}, {size}, {size}] images; got "
                f"{list(images.shape)}. Resize them, or set in_channels and img_size."
            )
        features = self.invariants(self.encode(self.grid(images))[:, 0])
        return (features,) if self.head is None else self.head(features)

    def restrict(self, subgroup: str | Group) -> "EquivariantViT":
        """A new model of a subgroup that computes the same, and is freer in further training."""
        with torch.random.fork_rng(devices=[]):
            model = type(self)(
                **self.design.restricted_to(subgroup)._asdict(),
                num_classes=self.num_classes,
                drop_path_rate=self.drop_path_rate,
            )
        model.to(self.embedding.cls_token).load_state_dict(self.state_dict())
        return model.train(self.training)

    def no_weight_decay(self) -> set[str]:
        """The parameters that the recipes exempt from decay: positions, gains and biases."""
        parameters = self.named_parameters()
        return {name for name, value in parameters if value.ndim == 1 or ".position." in name}

    def init_weights(self) -> None:
        """Load the checkpoint that ``init_cfg`` names. A head for other classes starts afresh."""
        pretrained, others = split_init_cfg(self.init_cfg)
        if others:
            raise ArgumentError(
                f"An EquivariantViT initialises itself, and its init_cfg can only name a "
                f"checkpoint; got {others}."
            )
        if pretrained:
            checkpoint, own = read_pretrained(pretrained), self.state_dict()
            given = find_model(
                checkpoint.name, checkpoint.model_tensors(), pretrained.get("prefix")
            )
            fitted = fit_weights(checkpoint.name, given, self.design, own)
            usable = {k: v for k, v in fitted.items() if k in own and v.shape == own[k].shape}
            self.load_state_dict(own | usable)
            rest = "" if own.keys() <= usable.keys() else "; the head is new"
            print_log(f"Loaded the ViT in {checkpoint.name}{rest}.", logger="current")

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # torch and mmengine call this first, and then hand each layer its part of this very dict.
        given = {k[len(prefix) :]: v for k, v in state_dict.items() if k.startswith(prefix)}
        fitted = fit_weights(UNNAMED, given, self.design, self.state_dict())
        for key in given:
            del state_dict[prefix + key]
        state_dict.update({prefix + key: value for key, value in fitted.items()})
        super()._load_from_state_dict(state_dict, prefix, *rest)
