"""Giving a new backbone its exemptions from weight decay, and changing nothing else's."""

from collections.abc import Collection

from mmengine.utils.dl_utils import is_norm
from torch import nn

from mmswin.settings import Settings
from mmswin.wording import listed

# Parameter names that are distinct enough to be a custom key by themselves.
_OWN_NAMES = (
    "cls_token",
    "absolute_pos_embed",
    "relative_position_bias_table",
    "cpb_mlp",
    "logit_scale",
)


def fit_decay(wrapper: Settings, prefix: str, old: nn.Module, new: nn.Module) -> list[str]:
    """Change an ``optim_wrapper``, whose backbone's names start with ``prefix``. Returns notes."""
    notes = []
    if "Decay" in str(wrapper.get("constructor")):
        notes.append(
            f"{wrapper.pop('constructor')} knows only the old backbone's layers, so all layers now "
            "learn at one rate. Norms and biases are still not decayed."
        )
        wrapper["paramwise_cfg"] = {"norm_decay_mult": 0.0, "bias_decay_mult": 0.0}
    rules = dict(wrapper.get("paramwise_cfg") or {})
    keys = dict(rules.get("custom_keys") or {})
    composes = "Composing" in str(wrapper.get("constructor"))
    old_norms, new_norms = _norms(old, prefix), _norms(new, prefix)
    names = [name for name, _ in new.named_parameters(prefix)]

    def is_exempt(name: str, in_norm: bool) -> bool:
        """In mmengine's constructor the longest matching key decides alone; in ours any rule."""
        by_kind = in_norm and rules.get("norm_decay_mult") == 0
        if composes:
            return by_kind or any(keys[key].get("decay_mult") == 0 for key in keys if key in name)
        key = _matching_key(name, keys)
        return by_kind if key is None else keys[key].get("decay_mult") == 0

    if own_exemptions := getattr(new, "no_weight_decay", None):
        exempt = {f"{prefix}.{name}" for name in own_exemptions()}
    else:  # as the recipe treated the old backbone's
        exempted = sum(is_exempt(name, True) for name in old_norms)
        exempt = new_norms if 2 * exempted > len(old_norms) else set()
    unmatched = [
        key for key in keys if key.startswith(f"{prefix}.") and not any(key in n for n in names)
    ]
    gone = {key: keys.pop(key) for key in unmatched}
    whole = keys.get(_matching_key(f"{prefix}.", keys), {}).get("lr_mult", 1)
    if own_rates := [key for key in gone if gone[key].get("lr_mult", whole) != whole]:
        notes.append(f"The lr_mult of {listed(own_rates)} went with the old backbone.")
    for name in names:
        if name in exempt and not is_exempt(name, name in new_norms):
            # Only the longest matching key applies, so this one repeats that one's learning rate.
            outer = _matching_key(name, keys)
            key = _key_for(name, outer or "", [each for each in names if each not in exempt])
            keys[key] = {**(keys[outer] if outer else {}), "decay_mult": 0.0}
    if keys or "custom_keys" in rules:
        wrapper["paramwise_cfg"] = {**rules, "custom_keys": keys}
    return notes


def _norms(backbone: nn.Module, prefix: str) -> set[str]:
    return {
        name
        for path, module in backbone.named_modules(prefix=prefix)
        if is_norm(module)  # as mmengine's constructor decides
        for name, _ in module.named_parameters(path, recurse=False)
    }


def _matching_key(name: str, keys: Collection[str]) -> str | None:
    return max(sorted(key for key in keys if key in name), key=len, default=None)


def _key_for(name: str, outer: str, decayed: list[str]) -> str:
    """A short key that is longer than ``outer`` and matches no parameter that should decay."""
    steps = name.split(".")
    own = [step for step in steps if step in _OWN_NAMES]
    module = name.rpartition(".")[0]
    candidates = (*own, module.rstrip("0123456789"), module)
    fitting = (key for key in candidates if len(key) > len(outer))
    return next((key for key in fitting if not any(key in other for other in decayed)), name)
