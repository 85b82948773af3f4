"""The paper's ablations: which combinations of their arguments exist, and the layer for each.

An ordinary Swin builds none of these layers.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from torch import nn

from mmswin.backbones import arguments
from mmswin.backbones.ablations.padded import PaddedAttention
from mmswin.backbones.ablations.sliding import SlidingAttention
from mmswin.backbones.ablations.terms import AblatedAttention
from mmswin.backbones.ablations.whole_map import GlobalAttention, PerformerAttention
from mmswin.checkpoint.design import Design
from mmswin.errors import ArgumentError, require_choice
from mmswin.ops import WindowGeometry

METHODS = {
    "cyclic": AblatedAttention,
    "padded": PaddedAttention,
    "sliding": SlidingAttention,
    "performer": PerformerAttention,
    "global": GlobalAttention,
}
_SHIFTING, _WHOLE_MAP = ("cyclic", "padded"), ("performer", "global")
# The Performer's authors advise on the order of D ln D for heads of D channels, and Swin's have 32.
_PERFORMER_FEATURES = 128


class Ablation(NamedTuple):
    """The arguments of ``SwinTransformer`` that choose its attention. The defaults are Swin's."""

    attn_method: str = "cyclic"
    use_rel_pos_bias: bool = True
    use_query_key: bool = True
    performer_features: int | None = None

    @classmethod
    def of(cls, method: Any, bias: Any, query_key: Any, features: Any) -> "Ablation":
        """Check the arguments, and fill in those that are None."""
        require_choice("attn_method", method, METHODS)
        has_windows = method not in _WHOLE_MAP
        bias = has_windows if bias is None else arguments.flag("use_rel_pos_bias", bias)
        query_key = arguments.flag("use_query_key", query_key)
        if bias and not has_windows:
            raise ArgumentError(
                f"attn_method={method!r} has no window to hold a relative position bias. Leave "
                "use_rel_pos_bias out; use_abs_pos_embed=True gives it positions."
            )
        if not (bias or query_key):
            raise ArgumentError(
                "use_query_key=False leaves only the relative position bias in the scores, and "
                f"{'use_rel_pos_bias=False' if has_windows else f'attn_method={method!r}'} has "
                "none. Keep one of the two terms."
            )
        if method == "performer":
            given = _PERFORMER_FEATURES if features is None else features
            features = arguments.integer("performer_features", given)
        elif features is not None:
            raise ArgumentError("performer_features needs attn_method='performer'.")
        return cls(method, bias, query_key, features)

    @property
    def shifts(self) -> bool:
        return self.attn_method in _SHIFTING

    def design(self, num_heads: Sequence[int], windows: Sequence[int]) -> Design:
        """What a checkpoint needs to tell these weights from others; empty for an ordinary Swin."""
        changed = {
            name: value
            for name, value in self._asdict().items()
            # Padding computes what the cyclic shift does, so their weights are the same.
            if value not in (self._field_defaults[name], "padded")
        }
        return changed and changed | {"num_heads": list(num_heads), "window_size": list(windows)}

    def attach(self, backbone: Any) -> None:
        """Check a Swin's other arguments against this ablation, and store the design in it."""
        self._check_fits(backbone)
        if design := self.design(backbone.num_heads, backbone.window_sizes):
            backbone.store_design(design)

    def _check_fits(self, backbone: Any) -> None:
        """Refuse the arguments that this ablation would have to ignore."""
        method = self.attn_method
        if not self.use_query_key and backbone.qk_scale:
            raise ArgumentError("use_query_key=False has no product to scale. Remove qk_scale.")
        if method == "cyclic":
            return
        conflicts = {
            "has no shift. Remove shift_size.": not self.shifts and any(backbone.shift_sizes),
            "has no cyclic shift. Remove pad_after_shift.": backbone.pad_after_shift,
            f"has no kernel in attn_backend={backbone.attn_backend!r}. Use 'auto'.": (
                backbone.attn_backend not in ("auto", "sdpa", "reference", "graph")
            ),
            "centres a window on each token, so every window_size must be odd.": (
                method == "sliding" and any(side % 2 == 0 for side in backbone.window_sizes)
            ),
            "never forms the weights that attn_drop_rate would drop. Set it to 0.": (
                method == "performer" and backbone.attn_drop_rate > 0
            ),
        }
        for conflict, applies in conflicts.items():
            if applies:
                raise ArgumentError(f"attn_method={method!r} {conflict}")

    def attention(self, geometry: WindowGeometry) -> Callable[..., nn.Module] | None:
        """The class to build in place of ``WindowAttention``; None where that does the same."""
        method, bias, query_key, features = self
        if method == "padded" and geometry.shift == (0, 0):
            method = "cyclic"
        if method == "cyclic" and bias and query_key:
            return None
        options = {"features": features} if features else {}
        return partial(METHODS[method], use_rel_pos_bias=bias, use_query_key=query_key, **options)
