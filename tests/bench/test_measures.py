"""The instruments: FLOPs, memory, the clock and the models around the backbone."""

import mmap
import sys
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from mmswin.bench import agreement, contenders, floor, memory, timing
from mmswin.bench.job import Job
from mmswin.bench.plan import PARTS, Plan

MIB = 2**20


def test_flops_follow_the_papers_formula(make_job):
    """Equation 2 of the Swin paper for attention, plus the MLPs, mergings and embedding."""
    multiply_adds = embedding = 56 * 56 * 48 * 96
    for stage, depth in enumerate(Plan.depths):
        tokens, width = (56 >> stage) ** 2, 96 << stage
        multiply_adds += depth * (12 * tokens * width**2 + 2 * 49 * tokens * width)
        multiply_adds += 2 * tokens * width**2 * (stage < 3)
    assert round(multiply_adds / 1e9, 1) == 4.5  # its Table 1

    sizes = {"embed_dims": 96, "depths": Plan.depths, "num_heads": Plan.num_heads}
    assert floor.count_flops(make_job((224, 224), **sizes)) == 2 * multiply_adds
    training = make_job((224, 224), batch=2, training=True, **sizes)
    assert floor.count_flops(training) == 2 * 2 * (3 * multiply_adds - embedding)


def test_each_way_to_multiply_gives_the_product():
    x, weight = torch.randn(40, 24), torch.randn(56, 24)
    products = floor._products(x, weight)
    assert ("oneDNN" in dict(products)) == torch.backends.mkldnn.is_available()
    for _, multiply in products:
        torch.testing.assert_close(multiply().to_dense(), x @ weight.t())


def test_a_librarys_speed_is_its_best(make_job, monkeypatch):
    times = iter([[4.0, 2.0], [1.0], [1.0], [16.0]])
    monkeypatch.setitem(floor._SHAPES, "cpu", [(2, 3, 4), (4, 3, 8)])
    monkeypatch.setattr(floor, "_products", lambda x, weight: [("A", int), ("B", int)])
    monkeypatch.setattr(floor, "time_calls", lambda *_: next(times))
    assert floor.product_speeds(make_job()) == {"A": 192.0, "B": 48.0}


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_peak_sees_memory_that_torch_did_not_allocate():
    def use(size):
        with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as block:
            block[:: mmap.PAGESIZE] = bytes(size // mmap.PAGESIZE)

    use(96 * MIB)  # an earlier and higher peak, which must not count
    peak = memory.watch_peak("cpu")
    use(48 * MIB)
    assert peak() == pytest.approx(48 * MIB, abs=4 * MIB)


def test_saved_tensors_count_each_storage_once_and_no_weights():
    layer, x = nn.Linear(8, 16), torch.randn(5, 8, requires_grad=True)
    saved = memory.SavedTensors(layer)
    with saved:
        hidden = layer(x)
        loss = (hidden * hidden).sum() + hidden[:1].sin().sum()
    loss.backward()
    assert saved.bytes == x.nbytes + hidden.nbytes


def test_calls_are_timed_until_they_fill_the_time(make_job, monkeypatch):
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(timing, "time", clock)

    def call():
        clock.now += 2

    assert timing.time_calls(call, make_job(), 5) == [2, 2, 2]
    assert timing.time_calls(call, make_job(), 0) == [2]


def test_calls_warm_up_and_then_take_turns_in_both_directions():
    order = []
    calls = [partial(order.append, name) for name in "ab"]
    seconds = timing.time_in_turns(calls, warm_up=1, min_rounds=3)
    assert "".join(order) == "ab" + "abbaab"
    assert [len(times) for times in seconds] == [3, 3]


def test_resnet_gives_a_pyramid_and_trains_with_frozen_statistics(make_job):
    pytest.importorskip("torchvision")
    job = make_job((32, 64), training=True)
    model = contenders.build("resnet50", job)
    outputs = model(job.image())
    assert [tuple(x.shape[1:]) for x in outputs] == [(256 << i, 8 >> i, 16 >> i) for i in range(4)]
    assert outputs[0].requires_grad
    assert not model.stages[0][1].running_mean.any()


def whole_job(tiny, tmp_path, part):
    pytest.importorskip(PARTS[part].toolbox)
    workload = PARTS[part].workload._replace(height=32, width=32)
    return Job(Plan(**tiny), workload, tmp_path)


@pytest.mark.slow
def test_both_detectors_reach_the_mask_head_and_agree(tiny, tmp_path):
    job, scores, masks = whole_job(tiny, tmp_path, "cascade"), [], []
    for name in ("mmswin", "mmdet"):
        whole = contenders.build(name, job)
        for part in (whole.model.backbone, whole.model.roi_head):
            assert type(part).__module__.startswith(name)
        whole.model.test_cfg.rpn.max_per_img = 2  # fewer boxes, to keep the test quick
        whole.model.test_cfg.rcnn.max_per_img = 3
        whole.model.roi_head.mask_head[2].register_forward_hook(lambda *a: masks.append(len(a[2])))
        with torch.no_grad():
            scores += whole(job.image())
    assert masks == [3, 3]
    torch.testing.assert_close(*scores)


@pytest.mark.slow
@pytest.mark.parametrize("part", ["upernet", "upernet-training"])
def test_the_whole_segmentor_is_checked(tiny, tmp_path, part, monkeypatch):
    job = whole_job(tiny, tmp_path, part)
    assert agreement.error("mmswin", job) <= 1e-4

    def spoil(model, enabled):
        model.model.decode_head.conv_seg.weight.data *= 30
        return model

    monkeypatch.setattr(contenders, "accelerate", spoil)
    assert agreement.error("mmswin", job) > 1e-3


def test_multiscale_times_each_size_once_and_none_is_the_warm_ups(tiny, tmp_path, monkeypatch):
    class Noting(torch.nn.Conv2d):
        def forward(self, image):
            sizes.append(tuple(image.shape[2:]))
            return [super().forward(image)]

    sizes, plan = [], Plan(["multiscale"], **tiny)
    monkeypatch.setattr(timing.contenders, "build", lambda *_: Noting(3, 1, 1, stride=32))
    timing.measure("mmswin", Job(plan, plan.chosen_parts()["multiscale"].workload, tmp_path))
    assert sizes[0] == (800, 1216)
    assert sorted(height for height, _ in sizes) == list(range(480, 801, 32))
    assert (min(sizes), max(sizes[1:])) == ((480, 736), (768, 1152))
