"""The ordinary pre-norm block, with the native kernels that suit group linear layers."""

from torch import Tensor, nn

from mmswin.equivariant.swin import fused
from mmswin.equivariant.swin.fields import FieldDropout, FieldNorm
from mmswin.equivariant.swin.linear import GroupLinear
from mmswin.equivariant.swin.oriented import OrientedAttention
from mmswin.layers import FeedForward, PreNormBlock
from mmswin.layers.fusion import can_fuse, has_own_forward, is_standard
from mmswin.ops import native


class EquivariantPreNormBlock(PreNormBlock):
    def _attention_branch(self, x: Tensor, backend: str) -> Tensor:
        attention = self.attn.w_msa
        is_plain = not (self.training or has_own_forward(self.attn))
        if is_plain and is_standard(attention, OrientedAttention):
            result = attention.inference_branch(x, self.norm1)
            if result is not None:
                return result
        return super()._attention_branch(x, backend)

    def _feed_forward_branch(self, x: Tensor, backend: str) -> Tensor:
        norm, linears = self.norm2, self._group_linears()
        if linears and not self.training and fused.can_run(backend, x, norm, *linears):
            return fused.run(x, norm, *linears, residual=x)
        if linears and linears[0].runs_dense and is_standard(norm, FieldNorm) and norm.joint:
            tensors = (*linears[0].dense(), *linears[1].dense(), *norm.per_channel())
            if can_fuse(backend, x, *tensors):
                return native.feed_forward(x, *tensors, self._branch_scale(x), norm.eps)
        return super()._feed_forward_branch(x, backend)

    def _group_linears(self) -> tuple[GroupLinear, GroupLinear] | None:
        ffn: nn.Module = self.ffn
        return ffn.around_gelu(GroupLinear, FieldDropout) if is_standard(ffn, FeedForward) else None
