"""The flags for any config: ``--head-width``, ``--crop``, ``--augment`` and ``--freeze``."""

from mmengine.config import Config

from mmswin.config import parts
from mmswin.config.adaptation import crops, heads, turns
from mmswin.config.adaptation.options import AdaptOptions
from mmswin.data.findings import Findings
from mmswin.errors import ArgumentError
from mmswin.wording import counted


def apply(cfg: Config, options: AdaptOptions, findings: Findings, is_recipe: bool = False) -> None:
    """Only a recipe's plan names the settings that no flag has changed."""
    if options.head_width:
        heads.set_width(cfg, options.head_width)
    if (options.head_width or is_recipe) and (width := heads.width(cfg)):
        findings.decide("Heads", f"{width} channels wide (--head-width)")
    if options.crop:
        crops.set_crop(cfg, options.crop)
    if (options.crop or is_recipe) and (story := crops.describe(cfg)):
        findings.decide("Crop", f"{story} (--crop)")
    if options.augment:
        turns.augment(cfg, findings)
    if options.freeze is not None or is_recipe:
        findings.decide("Frozen", f"{_freeze(cfg, options.freeze)} (--freeze)")


def _freeze(cfg: Config, stages: int | None) -> str:
    backbone = cfg.model.backbone
    is_pretrained = cfg.get("load_from") or parts.named_weights(cfg.model)
    if stages and not is_pretrained:
        raise ArgumentError("--freeze would keep random weights. Name some with --weights.")
    if stages is None:
        # With other bands, the embedding has to be learned anew.
        keeps = is_pretrained and backbone.get("in_channels", 3) == 3
        stages = max(backbone.get("frozen_stages", 0), 0) if keeps else 0
    if stages or "frozen_stages" in backbone:  # which not every backbone takes
        backbone.frozen_stages = stages or -1
    return f"the backbone's stem and {counted(stages, 'stage')}" if stages else "nothing"
