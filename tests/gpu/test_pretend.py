"""The GPU's path through models and commands, on the pretend GPU."""

import copy
import re

import pytest
import torch
import torch.nn.functional as F

import mmswin
from mmswin.errors import ArgumentError, ConfigError
from mmswin.ops import tf32
from mmswin.runs import preflight
from mmswin.runs.config import load_config
from mmswin.runs.optim.precision import usable_dtype
from mmswin.runs.processes import distributed
from tests.gpu.backbones import BACKBONES, outputs_and_gradients
from tests.gpu.pretend import pretend_gpu
from tests.helpers import assert_all_close, randomise

pytestmark = pytest.mark.skipif(
    torch.__version__ < "2.4" or torch.cuda.is_available(),
    reason="needs marks on storage to last, and no real GPU",
)
DETECTOR, SEGMENTOR = "cascade-mask-rcnn_swin-micro_fpn_shapes", "upernet_swin-micro_shapes"


@pytest.fixture
def gpu(monkeypatch):
    with pretend_gpu(monkeypatch) as log:
        yield log


def test_the_pretend_gpu_notices_what_cuda_would(gpu):
    x = torch.ones(2, device="cuda")
    assert (x + 1).is_cuda
    assert not x.cpu().is_cuda
    x.sum().item(), x[torch.tensor([0])], x.new_tensor([1.0]), x[x > 0]
    assert gpu.waits.total() == 5
    assert not gpu.faults
    x + torch.ones(2), x.numpy()
    assert len(gpu.faults) == 2


@pytest.mark.parametrize(("name", "options"), BACKBONES)
def test_a_backbone_never_waits_and_gives_the_cpus_results(monkeypatch, name, options):
    model, image = randomise(getattr(mmswin, name)(**options)), torch.randn(2, 3, 45, 70)
    expected = outputs_and_gradients(model, image)
    with pretend_gpu(monkeypatch) as gpu:
        model, image = copy.deepcopy(model).cuda(), image.cuda()
        gpu.waits.clear()
        found = outputs_and_gradients(model, image)
    assert (gpu.faults, gpu.waits) == ({}, {})
    assert_all_close(found, expected)


@pytest.mark.parametrize("wants_cudnn", [False, True])
def test_attention_avoids_cudnn_unless_it_is_asked_for(gpu, monkeypatch, wants_cudnn):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    def note(query, *_, **__):
        seen.append(torch.backends.cuda.cudnn_sdp_enabled())
        return query

    monkeypatch.setattr(F, "scaled_dot_product_attention", note)
    seen, qkv = [], torch.zeros(1, 7, 7, 24, device="cuda")
    others = [] if wants_cudnn else [SDPBackend.EFFICIENT_ATTENTION]
    with sdpa_kernel([SDPBackend.CUDNN_ATTENTION, *others]):
        mmswin.window_attention(qkv, qkv.new_zeros(169, 1), mmswin.WindowGeometry((7, 7)))
        assert torch.backends.cuda.cudnn_sdp_enabled()
    assert seen == [wants_cudnn]


@pytest.mark.slow
@pytest.mark.parametrize("config", [DETECTOR, SEGMENTOR])
def test_train_resume_test_and_predict(cli, scenes, monkeypatch, config):
    options = ["--cfg-options", f"data_root={scenes}", "train_dataloader.batch_size=2"]
    options += ["model.backbone.depths=(2,1,1,1)"]
    options += [f"{split}_dataloader.dataset.indices=1" for split in ("val", "test")]
    options += ["model.test_cfg.rcnn.score_thr=0", "model.test_cfg.rcnn.max_per_img=2"] * (
        config == DETECTOR
    )
    train = ["train", config, "--resume", "--work-dir", "run", *options]
    cli(*train, "train_cfg.max_iters=1")
    with pretend_gpu(monkeypatch) as gpu:
        output = cli(*train, "train_cfg.max_iters=2")
        model = [config, re.findall(r"^Checkpoint: (.*)$", output, re.MULTILINE)[-1]]
        assert tf32.NOTICE in output
        assert tf32.NOTICE in cli("test", *model, *options)
        image = next(scenes.glob("images/val/*"))
        cli("predict", *model, image, "--out", "out", "--score-thr", "0", *options)
    assert ("addmm", True) in gpu.operators
    assert not gpu.faults
    # Adam's step counters, once they are on the device, are read twice for each parameter.
    hot = ("torch.optim.adam", "torch.optim.optimizer:_get_value", "mmswin.ops")
    assert not [place for place in gpu.waits if place.startswith(hot)]
    assert not tf32.is_allowed_in_products()


def test_linear_layers_follow_convolutions_into_tf32(monkeypatch):
    def is_used(device="cuda"):
        with tf32.like_convolutions(device):
            return tf32.is_allowed_in_products()

    with pretend_gpu(monkeypatch, capability=(7, 5)):
        assert not is_used()
    with pretend_gpu(monkeypatch):
        assert [is_used(), is_used(), is_used("cpu")] == [True, True, False]
        assert torch.get_float32_matmul_precision() == "highest"
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            assert not is_used()
        monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
        assert not is_used()


def test_bfloat16_is_refused_where_it_is_emulated(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda: True)  # as torch says of a T4
    with pretend_gpu(monkeypatch):
        assert usable_dtype("bfloat16") == "bfloat16"
    with pretend_gpu(monkeypatch, (7, 5)), pytest.raises(ArgumentError, match="--amp float16"):
        usable_dtype("bfloat16")


def test_deterministic_roi_align_is_the_kernel_forward_and_the_cpus_backward(gpu):
    from mmswin.compat import operators

    features, output = torch.ones(1, 2, 8, 8, device="cuda"), torch.empty(1, 2, 2, 2, device="cuda")
    rois = torch.tensor([[0.0, 1, 1, 5, 5]], device="cuda")
    options = {"aligned_height": 2, "aligned_width": 2, "spatial_scale": 1.0, "sampling_ratio": 0}
    options |= {"pool_mode": 1, "aligned": True}
    torch.use_deterministic_algorithms(True)
    try:
        operators.roi_align_forward(features, rois, output, None, None, **options)
        operators.roi_align_backward(output, rois, None, None, features, **options)
    finally:
        torch.use_deterministic_algorithms(False)
    assert {("roi_align", True), ("_roi_align_backward", False)} <= set(gpu.operators)
    assert features.sum().item() == pytest.approx(8)


@pytest.fixture
def torchrun(monkeypatch):
    def start(processes):
        monkeypatch.setenv("LOCAL_RANK", "0")
        for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"):
            monkeypatch.setenv(name, str(processes))

    return start


def test_a_lone_process_under_torchrun_shares_no_batch_norm(gpu, torchrun):
    options = {"train_dataloader.batch_size": 1, "model.decode_head.norm_cfg.type": "SyncBN"}
    cfg = load_config(SEGMENTOR, options)
    cfg.launcher = "pytorch"
    torchrun(2)
    preflight.require_batch_for_pooling(cfg)
    torchrun(1)
    with pytest.raises(ConfigError, match="cannot train on one image"):
        preflight.require_batch_for_pooling(cfg)


def test_more_processes_than_gpus_are_refused(gpu, torchrun):
    torchrun(2)
    with pytest.raises(ArgumentError, match=r"2 processes need a GPU each.*CUDA_VISIBLE_DEVICES="):
        distributed.join(load_config(SEGMENTOR), "auto")


def test_the_others_wait_on_gloo_while_data_is_read(monkeypatch):
    groups = []
    monkeypatch.setattr(distributed.dist, "get_world_size", lambda: 2)
    monkeypatch.setattr(torch.distributed, "new_group", lambda **options: options)
    monkeypatch.setattr(torch.distributed, "destroy_process_group", lambda group: None)
    monkeypatch.setattr(
        distributed.dist, "broadcast_object_list", lambda _, group: groups.append(group)
    )
    distributed.change_once(load_config(SEGMENTOR), lambda: None)
    assert [(each["backend"], each["timeout"].days) for each in groups] == [("gloo", 1)]
