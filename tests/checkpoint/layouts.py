"""The authors' layout, written out apart from the package's tables."""

import torch

_RENAMED = {
    "stages.": "layers.",
    "attn.w_msa.": "attn.",
    "ffn.layers.0.0.": "mlp.fc1.",
    "ffn.layers.1.": "mlp.fc2.",
    "patch_embed.projection.": "patch_embed.proj.",
}


def authors_layout(state, classifier=False):
    """A V1 backbone's state dict as the authors' detector, or their classifier, would save it."""
    theirs = {}
    for key, value in state.items():
        if ".downsample." in key:
            # Ours: (0,0) (0,1) (1,0) (1,1) per channel. Theirs: (0,0) (1,0) (0,1) (1,1), whole.
            value = torch.cat([value[..., corner::4] for corner in (0, 2, 1, 3)], dim=-1)
        for old, new in _RENAMED.items():
            key = key.replace(old, new)
        theirs[key] = value.clone()
    if classifier:
        final = {"norm.weight": theirs["norm3.weight"], "norm.bias": theirs["norm3.bias"]}
        head = {"head.weight": torch.ones(5, len(final["norm.bias"])), "head.bias": torch.ones(5)}
        theirs = {key: theirs[key] for key in theirs if not key.startswith("norm")} | final | head
    return theirs
