"""Swin Transformer V1 (Liu et al. 2021, arXiv 2103.14030)."""

import inspect
from typing import Any

from torch import nn

from mmswin.backbones.ablation_weights import AblationLoading
from mmswin.backbones.ablations import Ablation
from mmswin.backbones.base import SwinBackbone
from mmswin.layers import Windowing
from mmswin.registry import MODELS


@MODELS.register_module()
class SwinTransformer(AblationLoading):
    """Swin Transformer as a feature pyramid: a drop-in for mmdet's and mmseg's class of this name.

    Args:
        pretrain_img_size: The image size that absolute positions are stored for.
        in_channels: Channels of the input image.
        embed_dims: Channels of the first stage; each later stage doubles them. Swin-T's 96 by
            default.
        patch_size: Pixels per token of the first stage.
        window_size: Side of the attention window, for all stages or for each.
        mlp_ratio: Hidden width of the feed-forward network, over the stage's width.
        depths: Blocks in each stage. Swin-T's (2, 2, 6, 2) by default.
        num_heads: Heads in each stage. Swin-T's (3, 6, 12, 24) by default.
        strides: The patch size, then the stride of each merging. (4, 2, 2, 2) by default.
        out_indices: The stages to return; all by default. Negative numbers count from the end.
            Stages after the last one named are not built.
        qkv_bias: Whether queries, keys and values have a bias.
        qk_scale: Factor on the query-key product; ``head channels ** -0.5`` by default.
        patch_norm: Whether patch embedding and merging have a norm.
        drop_rate: Dropout after the embedding and after the blocks' linear layers.
        attn_drop_rate: Dropout on the attention weights.
        drop_path_rate: Stochastic depth of the last block; it grows linearly from 0.
        use_abs_pos_embed: Add learned absolute positions, resized to each input.
        act_cfg: The activation; ``dict(type='GELU')`` by default.
        norm_cfg: The norm; ``dict(type='LN')`` by default.
        with_cp: Recompute each block in the backward pass, to save memory.
        pretrained: A checkpoint for ``init_weights`` to load; short for ``init_cfg``.
        convert_weights: Accepted for mmdet's configs. It is not needed, since a checkpoint's layout
            is recognised from its keys.
        frozen_stages: -1 freezes nothing, 0 the embedding, n the first n stages as well.
        init_cfg: ``dict(type='Pretrained', checkpoint=...)``, for ``init_weights`` to load.
        arch: ``'tiny'``, ``'small'``, ``'base'`` or ``'large'``, instead of explicit sizes.
        attn_backend: The back end of ``window_attention``.
        shift_size: Shift of every second block, for all stages or for each; half a window by
            default.
        small_map: The rule for a map no larger than the window: ``'shift'`` as in detectors,
            ``'shrink'`` as in the authors' classifier, ``'shrink_axis'`` as in timm, or
            ``'unshift_axis'`` as in torchvision.
        pad_after_shift: Shift and then pad, as timm does.
        norm_indices: The outputs that get a norm; all by default.
        attn_method: For the paper's ablations, in place of ``'cyclic'`` shifting: ``'padded'``
            shifting, ``'sliding'`` windows, ``'performer'`` or ``'global'`` attention.
        use_rel_pos_bias: Whether the scores have a relative position bias; by default, wherever
            there are windows.
        use_query_key: Whether the scores have the query-key product.
        performer_features: The Performer's number of random features; 128 by default.
    """

    version = 1

    def __init__(
        self,
        *positional: Any,
        attn_method: str = "cyclic",
        use_rel_pos_bias: bool | None = None,
        use_query_key: bool = True,
        performer_features: int | None = None,
        **shared: Any,
    ) -> None:
        self.ablation = Ablation.of(
            attn_method, use_rel_pos_bias, use_query_key, performer_features
        )
        if not self.ablation.shifts and shared.get("shift_size") is None:
            shared["shift_size"] = 0
        super().__init__(*positional, **shared)

    def _build_layers(self) -> None:
        self.ablation.check_fits(self)
        super()._build_layers()

    def _make_attention(self, stage: int, windowing: Windowing) -> nn.Module:
        return self.ablation.layer(windowing)(
            self.num_features[stage],
            self.num_heads[stage],
            windowing,
            qkv_bias=self.qkv_bias,
            qk_scale=self.qk_scale,
            attn_drop_rate=self.attn_drop_rate,
            proj_drop_rate=self.drop_rate,
        )


def _whole_signature() -> inspect.Signature:
    """So that ``help`` lists the shared arguments too."""
    *shared, unknown = inspect.signature(SwinBackbone.__init__).parameters.values()
    own = inspect.signature(SwinTransformer.__init__).parameters
    return inspect.Signature([*shared, *(own[name] for name in Ablation._fields), unknown])


vars(SwinTransformer.__init__)["__signature__"] = _whole_signature()
