"""Which final observations count as diverged."""

import pytest
import torch

from gymvec_compat.arrays import transfer
from gymvec_compat.trainers.endings import DivergenceGuard, bootstrap_values, last_step_entries

INF, NAN = torch.inf, torch.nan
#: From ordinary numbers to NaN. The square of 1e19 is finite in float32.
KINDS = [(0.0, -1e19), (1e20, -1e30), (INF, -INF), (NAN,)]


@pytest.fixture(params=["host", "device"], autouse=True)
def _on_both_paths(request, monkeypatch):
    if request.param == "device":
        monkeypatch.setattr(transfer, "HOST_TYPES", ())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shown", range(len(KINDS)))
def test_a_row_has_diverged_if_it_is_worse_than_all_that_its_array_has_shown(shown, dtype):
    values, kinds = zip(*((v, kind) for kind, each in enumerate(KINDS) for v in each), strict=True)
    last = torch.tensor([[1.0, value] for value in values], dtype=dtype)
    first, guard = torch.zeros_like(last), DivergenceGuard()
    earlier = first.clone()
    earlier[0, 0] = KINDS[shown][0]
    for batch in (earlier, first):
        guard.see({"policy": batch, "depth": first + NAN, "count": first.long()})
    sound, diverged = guard.replace(
        {"policy": last.clone()}, {"policy": first}, torch.arange(len(last))
    )
    assert diverged.tolist() == [kind > shown for kind in kinds]
    expected = first.where(diverged[:, None], last)
    torch.testing.assert_close(sound["policy"], expected, equal_nan=True)


def test_only_a_value_unlike_the_running_ones_is_not_bootstrapped():
    values, time_outs = torch.tensor([2.0, 1e20, NAN, 3.0]), torch.arange(4) < 3
    assert bootstrap_values(values, time_outs, torch.ones(4)).tolist() == [2, 0, 0, 0]
    large = bootstrap_values(values, time_outs, torch.full((4,), 1e20))
    assert large.tolist() == pytest.approx([2, 1e20, 0, 0])


def test_info_is_the_last_steps_unless_it_would_harm():
    ended, last = torch.ones(3, dtype=torch.bool), torch.tensor([INF, INF, 1.0])
    final = {"range": last, "_range": ended, "amp_obs": last, "_amp_obs": ended}
    info = {"range": torch.zeros(3), "amp_obs": torch.zeros(3), "final_info": final}
    entries = last_step_entries(info, diverged=torch.tensor([False, True, True]))
    assert entries["range"].tolist() == [INF, 0, 1]
    assert entries["amp_obs"].tolist() == [0, 0, 1]
