"""Optimiser groups from rules that compose.

In mmengine's constructor, one custom key switches every other rule off: a lower rate for
``backbone`` brings weight decay back to its norms.
"""

import logging
import re
from numbers import Real
from typing import Any, NamedTuple

from mmengine.logging import MMLogger, print_log
from mmengine.optim import DefaultOptimWrapperConstructor
from torch import nn

from mmswin.errors import ConfigError, did_you_mean
from mmswin.registry import OPTIM_WRAPPER_CONSTRUCTORS

BACKBONE_RULES = ("backbone_lr_mult", "layer_decay_rate")
_KIND_RULES = (
    *("bias_lr_mult", "dcn_offset_lr_mult"),
    *("bias_decay_mult", "norm_decay_mult", "dwconv_decay_mult", "flat_decay_mult"),
)
_RULES = (*BACKBONE_RULES, *_KIND_RULES, "custom_keys", "bypass_duplicate")
_WHERE = "optim_wrapper.paramwise_cfg"
# The name of a block in a Swin, a ViT or a ResNet.
_BLOCK = re.compile(r"(stages\.\d+\.blocks|blocks|layers|layer\d)\.\d+")


class _Factors(NamedTuple):
    rate: float
    decay: float


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class ComposingConstructor(DefaultOptimWrapperConstructor):
    """Multiplies all the rules of ``paramwise_cfg``, and makes one group of equal parameters.

    It takes mmengine's rules, and two more. ``backbone_lr_mult`` scales the backbone's rate.
    ``layer_decay_rate`` scales it once for the last block, twice for the one before, and so on.

    Of the ``custom_keys`` that match a name, the longest that gives a setting decides it, but a
    ``decay_mult`` of 0 always holds.
    """

    def _validate_cfg(self) -> None:
        super()._validate_cfg()
        for rule, value in self.paramwise_cfg.items():
            if rule not in _RULES:
                raise ConfigError(f"{_WHERE} has no rule {rule!r}.{did_you_mean(rule, _RULES)}")
            if rule in (*BACKBONE_RULES, *_KIND_RULES) and value is not None:
                _require_factor(rule, value)
        if not 0 < self._rule("layer_decay_rate") <= 1:
            raise ConfigError(f"{_WHERE}.layer_decay_rate must be above 0 and at most 1, like 0.9.")
        for key, settings in self.paramwise_cfg.get("custom_keys", {}).items():
            if not isinstance(settings, dict):
                raise ConfigError(f"{_WHERE}.custom_keys.{key} must be like dict(lr_mult=0.1).")
            for name, value in settings.items():
                if isinstance(value, dict):  # how --cfg-options reads a key with a dot
                    raise ConfigError(
                        f"{_WHERE}.custom_keys.{key}.{name} is a dict. To name '{key}.{name}', "
                        "write that key in quotes in a config file."
                    )
                if name in ("lr_mult", "decay_mult"):
                    _require_factor(f"custom_keys.{key}.{name}", value)

    def add_params(self, params: list[dict[str, Any]], module: nn.Module, *_: Any) -> None:
        by_kind, by_depth = self._factors_by_kind(module), self._rates_in_backbone(module)
        trained = {name: each for name, each in module.named_parameters() if each.requires_grad}
        self._warn_of_unmatched_keys([name for name, _ in module.named_parameters()])
        groups: dict[str, dict[str, Any]] = {}
        for name, parameter in trained.items():
            custom, kind = self._custom_settings(name), by_kind[parameter]
            rate = kind.rate * by_depth.get(parameter, 1) * custom.pop("lr_mult", 1)
            decay = kind.decay * custom.pop("decay_mult", 1)
            settings = {} if self.base_lr is None else {"lr": self.base_lr * rate}
            settings |= {} if self.base_wd is None else {"weight_decay": self.base_wd * decay}
            settings |= custom
            print_log(f"paramwise_options -- {name}: {settings}", logger="current")
            group = groups.setdefault(repr(settings), {"params": [], **settings})
            group["params"].append(parameter)
        params.extend(groups.values())

    def _rule(self, name: str) -> float:
        value = self.paramwise_cfg.get(name)
        return 1.0 if value is None else value

    def _factors_by_kind(self, model: nn.Module) -> dict[nn.Parameter, _Factors]:
        """mmengine's own rules for norms, biases and the like, applied to a rate and decay of 1."""
        rules = {rule: self.paramwise_cfg.get(rule) for rule in _KIND_RULES}
        stock = DefaultOptimWrapperConstructor({"optimizer": {"lr": 1, "weight_decay": 1}}, rules)
        groups: list[dict[str, Any]] = []
        logger = MMLogger.get_current_instance()
        logger.disabled = True  # it would log the factors as if they were the settings
        try:
            stock.add_params(groups, model)
        finally:
            logger.disabled = False
        return {
            group["params"][0]: _Factors(group.get("lr", 1.0), group.get("weight_decay", 1.0))
            for group in groups
        }

    def _rates_in_backbone(self, model: nn.Module) -> dict[nn.Parameter, float]:
        factor, per_layer = map(self._rule, BACKBONE_RULES)
        if factor == per_layer == 1:
            return {}
        backbone = getattr(model, "backbone", None)
        if backbone is None or (per_layer != 1 and not blocks_of(backbone)):
            raise ConfigError(
                f"{_WHERE}'s {' and '.join(BACKBONE_RULES)} need a model.backbone made of blocks, "
                "such as a Swin, a ViT or a ResNet. Use custom_keys for this model."
            )
        return {each: factor * per_layer**n for each, n in _decay_exponents(backbone).items()}

    def _custom_settings(self, name: str) -> dict[str, Any]:
        keys = self.paramwise_cfg.get("custom_keys", {})
        # As in mmengine, the first in the alphabet wins among keys of one length.
        matching = sorted(sorted((key for key in keys if key in name), reverse=True), key=len)
        settings = {setting: value for key in matching for setting, value in keys[key].items()}
        if any(keys[key].get("decay_mult") == 0 for key in matching):
            settings["decay_mult"] = 0.0
        return settings

    def _warn_of_unmatched_keys(self, names: list[str]) -> None:
        """Only of rates: a base config exempts parameters from decay that some models lack."""
        for key, settings in self.paramwise_cfg.get("custom_keys", {}).items():
            if "lr_mult" in settings and not any(key in name for name in names):
                message = f"{_WHERE}.custom_keys has {key!r}, which is in no parameter's name."
                print_log(message, logger="current", level=logging.WARNING)


def blocks_of(backbone: nn.Module) -> list[nn.Module]:
    """A backbone's repeated blocks, which are the unit of layer-wise decay and of sharding."""
    return [module for name, module in backbone.named_modules() if _BLOCK.fullmatch(name)]


def _decay_exponents(backbone: nn.Module) -> dict[nn.Parameter, int]:
    """For each parameter: 0 after the last block, 1 in it, and so on down to the embedding.

    A layer between two blocks, such as patch merging, counts with the block before it.
    """
    blocks = blocks_of(backbone)
    own = {each: len(blocks) - n for n, block in enumerate(blocks) for each in block.parameters()}
    steps, below = {}, len(blocks) + 1
    for parameter in backbone.parameters():
        steps[parameter] = below = own.get(parameter, 0 if below <= 1 else below)
    return steps


def _require_factor(rule: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) < float("inf"):
        raise ConfigError(f"{_WHERE}.{rule} must be a number of 0 or more; got {value!r}.")
