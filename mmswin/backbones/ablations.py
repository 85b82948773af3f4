"""The paper's ablations: which combinations of their arguments exist, and the layer for each."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import nn

from mmswin.backbones import arguments
from mmswin.errors import ArgumentError, require_choice
from mmswin.layers import WindowAttention, Windowing
from mmswin.layers import ablations as layers

if TYPE_CHECKING:
    from mmswin.backbones.base import SwinBackbone

METHODS = {
    "cyclic": layers.AblatedAttention,
    "padded": layers.PaddedAttention,
    "sliding": layers.SlidingAttention,
    "performer": layers.PerformerAttention,
    "global": layers.GlobalAttention,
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

    def check_fits(self, backbone: "SwinBackbone") -> None:
        """Refuse the backbone's other arguments where this ablation would have to ignore them."""
        method = self.attn_method
        if not self.use_query_key and backbone.qk_scale:
            raise ArgumentError("use_query_key=False has no product to scale. Remove qk_scale.")
        if method == "cyclic":
            return
        conflicts = {
            "has no shift. Remove shift_size.": not self.shifts and any(backbone.shift_sizes),
            "has no cyclic shift. Remove pad_after_shift.": backbone.pad_after_shift,
            f"has no kernel in attn_backend={backbone.attn_backend!r}. Use 'auto'.": (
                backbone.attn_backend not in ("auto", "sdpa", "reference")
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

    def layer(self, windowing: Windowing) -> Callable[..., nn.Module]:
        """A stand-in for the class ``WindowAttention``, or that class where it does the same."""
        method, bias, query_key, features = self
        if method == "padded" and windowing.geometry.shift == (0, 0):
            method = "cyclic"
        if method == "cyclic" and bias and query_key:
            return WindowAttention
        options = {"features": features} if features else {}
        return partial(METHODS[method], use_rel_pos_bias=bias, use_query_key=query_key, **options)
