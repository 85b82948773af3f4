import pytest

from mmswin.bench.job import Job
from mmswin.bench.plan import Plan, Workload


@pytest.fixture
def tiny():
    """The options of a plan that takes no time."""
    return {"embed_dims": 8, "depths": (2, 2, 1, 1), "num_heads": (1, 2, 2, 4), "min_seconds": 0.0}


@pytest.fixture
def make_job(tiny, tmp_path):
    def make(size=(64, 96), batch=1, training=False, config=None, **options):
        workload = Workload(batch, *size, training, config)
        return Job(Plan(**{**tiny, **options}), workload, tmp_path)

    return make
