"""Other libraries' backbones, each made to return the same four maps as ours."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Any

from torch import Tensor, nn

from mmswin.bench.job import Job
from mmswin.checkpoint.formats import TIMM, TORCHVISION
from mmswin.checkpoint.formats.table import Layout
from mmswin.ops.geometry import crop_bias_table

_WINDOW = (7, 7)


class _Pyramid(nn.Module):
    """A classifier's channels-last stages, with a detector's norm and layout for each output."""

    def __init__(
        self, trunk: Mapping[str, nn.Module], stages: Iterable[nn.Module], job: Job
    ) -> None:
        super().__init__()
        self.stages = list(stages)  # a plain list: the parameters keep their library's names
        for name, module in trunk.items():
            self.add_module(name, module)
        for index in range(len(self.stages)):
            self.add_module(f"norm{index}", nn.LayerNorm(job.plan.embed_dims << index))

    def forward(self, x: Tensor) -> list[Tensor]:
        outputs = []
        for index, stage in enumerate(self.stages):
            x = stage(x)
            outputs.append(getattr(self, f"norm{index}")(x).permute(0, 3, 1, 2).contiguous())
        return outputs


def in_their_terms(
    tensors: Mapping[str, Tensor], model: nn.Module, layout: Layout | None
) -> dict[str, Tensor]:
    """Our weights, or their gradients, under the names and in the shapes that ``model`` has."""
    translated, left = layout.write(tensors, version=1) if layout else ({}, list(tensors))
    translated |= {name: tensors[name] for name in left}
    for name, parameter in model.named_parameters():
        if name.endswith("bias_table") and parameter.shape != translated[name].shape:
            # On a map smaller than the window, timm builds a smaller table.
            window: Any = model.get_submodule(name.rpartition(".")[0]).window_size
            translated[name] = crop_bias_table(translated[name], _WINDOW, window)
    return translated


def load_weights(model: nn.Module, job: Job, layout: Layout | None = None) -> nn.Module:
    """Give ``model`` the shared weights; every parameter must find one."""
    buffers = {name: value for name, value in model.state_dict().items() if name.endswith("index")}
    model.load_state_dict(buffers | in_their_terms(job.weights(), model, layout))
    return model


def toolbox_swin(toolbox: str, job: Job) -> nn.Module:
    builtin = import_module(f"{toolbox}.models.backbones").SwinTransformer
    return load_weights(builtin(embed_dims=job.plan.embed_dims, **job.swin_arguments()), job)


def timm_swin(job: Job) -> nn.Module:
    from timm.models.swin_transformer import SwinTransformer

    # Built for this one size, which is timm's default and lets it keep its masks.
    size = (job.workload.height, job.workload.width)
    model = SwinTransformer(img_size=size, embed_dim=job.plan.embed_dims, **job.swin_arguments())
    stages = [nn.Sequential(model.patch_embed, model.layers[0]), *model.layers[1:]]
    trunk = {"patch_embed": model.patch_embed, "layers": model.layers}
    return load_weights(_Pyramid(trunk, stages, job), job, TIMM)


def torchvision_swin(job: Job) -> nn.Module:
    from torchvision.models.swin_transformer import SwinTransformer

    sizes = (job.plan.embed_dims, job.plan.depths, job.plan.num_heads)
    features = SwinTransformer((4, 4), *sizes, _WINDOW, stochastic_depth_prob=0.0).features
    stages = [features[start : start + 2] for start in range(0, len(features), 2)]
    return load_weights(_Pyramid({"features": features}, stages, job), job, TORCHVISION)


class ResNetPyramid(nn.Module):
    """torchvision's ResNet or ResNeXt, with its batch statistics frozen as in a detector."""

    def __init__(self, blocks: list[int], **options: int) -> None:
        from torchvision.models.resnet import Bottleneck, ResNet

        super().__init__()
        model = ResNet(Bottleneck, blocks, **options)
        first = nn.Sequential(model.conv1, model.bn1, model.relu, model.maxpool, model.layer1)
        self.stages = nn.ModuleList([first, model.layer2, model.layer3, model.layer4])

    def train(self, mode: bool = True) -> "ResNetPyramid":
        return super().train(False)

    def forward(self, x: Tensor) -> list[Tensor]:
        return [x := stage(x) for stage in self.stages]
