"""A GPU goes to one job whole, or to several in shares, and never both."""

import pytest

from loadsensors.claims.items import Holder, State, Verdict
from loadsensors.gpus import sharing
from loadsensors.gpus.devices import Device
from loadsensors.gpus.items import GpuItem

GPU = GpuItem("0", key="GPU-a", device=Device("0", "GPU-a"), users=[])
SHARE = next(sharing.shares_of(GPU, 4, "gpu_share"))
JOB = Holder("7.1", "alice")


@pytest.mark.parametrize("state", State)
def test_a_share_is_free_only_on_a_gpu_that_is_free_or_shared(state):
    gpu = Verdict(GPU, JOB if state is State.ASSIGNED else None, state)
    is_free = sharing.judge_share(SHARE, None, gpu).state is State.FREE
    assert is_free == (state in (State.FREE, State.SHARED))


def test_a_gpu_with_a_share_given_out_is_not_free_as_a_whole():
    sharers = sharing.sharers(GPU, {SHARE.key: JOB, "GPU-ab/0": JOB})
    assert sharers == [JOB]
    assert sharing.judge_shared(Verdict(GPU, None, State.FREE), sharers).state is State.SHARED
