"""The embedding theorem: a G-equivariant ViT is an H-equivariant one, for every subgroup H."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from mmswin.equivariant.layers import GSetLinear, IrrepLinear, IrrepNorm
from mmswin.equivariant.vit.design import Design
from mmswin.equivariant.vit.network import Network, unseeded_network


def restrict_weights(
    weights: Mapping[str, Tensor], design: Design, restricted: Design
) -> dict[str, Tensor]:
    """A network's weights for a design further down its lineage, in float64."""
    network = unseeded_network(design)
    network.load_state_dict(weights)
    for subgroup in restricted.lineage[len(design.lineage) :]:
        smaller = unseeded_network(network.design.restricted_to(subgroup))
        _change_basis(network, smaller)
        network = smaller
    return network.state_dict()


@torch.no_grad()
def _change_basis(old: Network, new: Network) -> None:
    """Write each of ``old``'s maps in the subgroup's irreps, where it is block-diagonal too."""
    representation, heads = old.representation, old.design.num_heads
    tokens = representation.restrict(new.group)[1]
    by_head = representation.restrict(new.group, parts=heads)[1]
    qkv = (representation * 3).restrict(new.group, parts=3 * heads)[1]

    _move_embedding(old.embedding.patch, new.embedding.patch, tokens)
    _move_embedding(old.embedding.position, new.embedding.position, tokens)
    cls_token = old.embedding.cls_token
    new.embedding.cls_token.copy_(
        tokens[: len(new.embedding.cls_token), : len(cls_token)] @ cls_token
    )
    source: Any
    target: Any
    for source, target in zip(old.blocks, new.blocks, strict=True):
        # The hidden G-set keeps its points, which now fall into the subgroup's orbits.
        hidden = target.activation.to_points().T @ source.activation.to_points()
        _move_norm(source.norm1, target.norm1, tokens)
        _move_linear(source.attn.qkv, target.attn.qkv, tokens, qkv)
        _move_linear(source.attn.proj, target.attn.proj, by_head, tokens)
        _move_norm(source.norm2, target.norm2, tokens)
        _move_linear(source.up, target.up, tokens, hidden)
        _move_linear(source.down, target.down, hidden, tokens)
    _move_norm(old.norm, new.norm, tokens)


def _move_linear(old: IrrepLinear, new: IrrepLinear, inputs: Tensor, outputs: Tensor) -> None:
    weight, bias = old.dense()
    new.load_dense(outputs @ weight @ inputs.T, None if bias is None else outputs @ bias)


def _move_embedding(old: GSetLinear, new: GSetLinear, outputs: Tensor) -> None:
    weight, bias = old.dense()
    new.load_dense(torch.tensordot(outputs, weight, 1), None if bias is None else outputs @ bias)


def _move_norm(old: IrrepNorm, new: IrrepNorm, basis: Tensor) -> None:
    gain, bias = old.per_channel()
    # Each new channel mixes the components of one old copy, which share a gain.
    new.weight[new.copy_of_channel.value] = basis.square() @ gain
    new.bias.copy_((basis @ bias)[: len(new.bias)])
