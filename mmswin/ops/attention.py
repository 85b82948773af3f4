"""The one attention operator that every Swin in the package calls."""

from torch import Tensor

from mmswin.errors import ArgumentError, require_choice
from mmswin.ops.backends import choose_backend, graph
from mmswin.ops.call import AttentionCall
from mmswin.ops.geometry import SMALL_MAP_RULES, WindowGeometry


def window_attention(
    qkv: Tensor,
    bias_table: Tensor,
    geometry: WindowGeometry,
    *,
    pad_value: Tensor | None = None,
    scale: float | None = None,
    dropout_p: float = 0.0,
    small_map: str = "shift",
    backend: str = "auto",
) -> Tensor:
    """Multi-head attention within (shifted) windows of an un-partitioned map.

    Padding, shift, partition, position bias and shift mask, and their inverses, all happen inside.
    ``reference.py`` is the definition.

    Args:
        qkv: ``[B, H, W, 3C]``, with channels ordered (query/key/value, head, head channel).
        bias_table: ``[(2 rows - 1)(2 columns - 1), heads]``, the bias for each offset.
        geometry: The window and its shift.
        pad_value: ``[3C]``, the query, key and value of a padded token; zeros by default. Swin
            does not mask padded tokens, so this is the bias of its qkv projection.
        scale: Factor on the query-key product; ``head channels ** -0.5`` by default.
        dropout_p: Dropout on the attention weights. Pass 0 for evaluation.
        small_map: The rule for a map no larger than the window, as in ``SwinTransformer``.
        backend: ``'auto'`` takes the best back end that can run the call. A named one raises
            ``BackendError`` if it cannot.

    Returns:
        ``[B, H, W, C]``, in the dtype of ``qkv``.
    """
    _check(qkv, bias_table, geometry, pad_value, dropout_p)
    require_choice("small_map", small_map, SMALL_MAP_RULES)
    pad_value = qkv.new_zeros(qkv.shape[3]) if pad_value is None else pad_value.to(qkv.dtype)
    if scale is None:
        scale = int(qkv.shape[3] // (3 * bias_table.shape[1])) ** -0.5
    call = AttentionCall(qkv, bias_table, geometry, pad_value, scale, dropout_p)
    if graph.must_fit(geometry, qkv, small_map, backend):
        return graph.run(call, geometry.for_any_map(qkv.shape[1], qkv.shape[2], small_map))
    call = call.for_small_map(small_map)
    return choose_backend(backend, call).run(call)


def _check(
    qkv: Tensor,
    bias_table: Tensor,
    geometry: WindowGeometry,
    pad_value: Tensor | None,
    dropout_p: float,
) -> None:
    (rows, columns), (row_shift, column_shift) = geometry.window, geometry.shift
    if not (0 <= row_shift < rows and 0 <= column_shift < columns):
        raise ArgumentError(f"Each shift must be from 0 to its window minus 1; got {geometry}.")
    offsets = (2 * rows - 1) * (2 * columns - 1)
    if bias_table.ndim != 2 or bias_table.shape[0] != offsets or bias_table.shape[1] == 0:
        raise ArgumentError(
            f"bias_table must be [{offsets}, heads] for a {rows}x{columns} window; "
            f"got {list(bias_table.shape)}."
        )
    heads = bias_table.shape[1]
    if qkv.ndim != 4 or qkv.shape[3] % (3 * heads) or any(n == 0 for n in qkv.shape[1:]):
        raise ArgumentError(
            f"qkv must be [B, H, W, 3C], with H and W at least 1 and C a multiple of the {heads} "
            f"heads; got {list(qkv.shape)}."
        )
    if pad_value is not None and pad_value.shape != qkv.shape[3:]:
        raise ArgumentError(f"pad_value must be [{qkv.shape[3]}]; got {list(pad_value.shape)}.")
    for name, tensor in (("qkv", qkv), ("bias_table", bias_table), ("pad_value", pad_value)):
        if tensor is not None and not (tensor.is_floating_point() and tensor.device == qkv.device):
            raise ArgumentError(
                f"{name} must be a floating-point tensor on {qkv.device}; "
                f"got {tensor.dtype} on {tensor.device}."
            )
    if not 0 <= dropout_p <= 1:
        raise ArgumentError(f"dropout_p must be from 0 to 1; got {dropout_p}.")
