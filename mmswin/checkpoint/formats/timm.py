"""timm since version 0.9: the authors' names, but a stage starts with its merging."""

from dataclasses import replace

from mmswin.checkpoint.formats.microsoft import MICROSOFT
from mmswin.checkpoint.formats.table import Layout, respell

_ABSENT = ("absolute_pos_embed", "norm{i}.{p}")

TIMM = Layout(
    library="timm",
    title="timm",
    trunk=("patch_embed.", "layers."),
    rules=respell(
        (rule for rule in MICROSOFT.rules if rule.ours not in _ABSENT),
        {"layers.{i}.downsample.": "layers.{i+1}.downsample.", "head.": "head.fc."},
    ),
    classifier_small_map="shrink_axis",
    pad_after_shift=True,
)

# What features_only=True makes of it.
TIMM_FEATURES = replace(
    TIMM, trunk=("patch_embed.", "layers_"), rules=respell(TIMM.rules, {"layers.": "layers_"})
)
