"""What ``mmswin inspect`` says about an equivariant model."""

from dataclasses import replace

from mmswin.checkpoint import describe
from mmswin.checkpoint.design import DESIGN_KEY
from mmswin.checkpoint.read import Checkpoint
from mmswin.checkpoint.settings import infer_arguments
from mmswin.equivariant.stored import Stored, read_design
from mmswin.equivariant.swin.recognition import recognise
from mmswin.equivariant.vit.design import Design


def description(
    checkpoint: Checkpoint, stored: Stored, prefix: str | None
) -> tuple[dict[str, str], str]:
    """Labelled statements about the file, and the config of its backbone."""
    tensors = {key: value for key, value in stored.tensors.items() if key != DESIGN_KEY}
    if stored.is_swin:
        swin = recognise(checkpoint, stored)
        kind = "EquivariantSwin" + "V2" * (swin.orientation.architecture.version == 2)
        arguments = swin.arguments(infer_arguments(swin.orientation, {}))
        facts = describe.facts(replace(swin.orientation, parameters=tensors))
        how = "lifted" if swin.design.lift else "equivariant"
        facts["model"] = f"{how} to {swin.design.group}; each orientation a {facts['model']}"
    else:
        kind = "EquivariantViT"
        design = read_design(checkpoint.name, stored.tensors[DESIGN_KEY], Design, kind)
        arguments = {name: value for name, value in design._asdict().items() if value}
        if "head.weight" in tensors:
            arguments["num_classes"] = len(tensors["head.weight"])
        facts = {
            "file": checkpoint.name,
            "model": f"ViT, equivariant to {design.group}",
            "backbone": f"{sum(tensor.numel() for tensor in tensors.values()):,} parameters",
        }
    return facts, describe.config_text(f"mmswin.{kind}", arguments, checkpoint.name, prefix)
