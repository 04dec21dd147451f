"""What is too large is refused at once, and an interruption loses nothing."""

import signal

import gymnasium as gym
import pytest

import gymvec_compat.auto  # noqa: F401
from gymvec_compat import Report, Scenario, evaluate, wrap, wrappers
from gymvec_compat.evaluation import report, run
from gymvec_compat.tasks import CARTPOLE_ID
from gymvec_compat.testing import SameStepCounterEnv

HUGE = 10**9


@pytest.mark.parametrize(
    "call",
    [
        lambda envs: evaluate(envs, "random", HUGE),
        lambda envs: evaluate(envs, "random", scenarios=[Scenario("a")], replicas=HUGE),
        lambda envs: wrappers.FrameStackObservation(envs, HUGE),
        lambda envs: gym.make_vec(CARTPOLE_ID, HUGE),
    ],
)
def test_a_huge_count_is_refused_with_its_limit(call):
    with pytest.raises(ValueError, match="The limit is 10"):
        call(wrap(SameStepCounterEnv()))


@pytest.mark.parametrize(("module", "name"), [(run, "_merge"), (report, "write_whole")])
def test_ctrl_c_after_the_last_step_keeps_every_episode(monkeypatch, tmp_path, module, name):
    function = getattr(module, name)
    monkeypatch.setattr(
        module, name, lambda *args: signal.raise_signal(signal.SIGINT) or function(*args)
    )
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        result = evaluate(SameStepCounterEnv(), "random", 6, out=tmp_path / "report.json")
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    except KeyboardInterrupt:
        pytest.fail("The episodes were lost.")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert result.complete
    assert Report.load(tmp_path / "report.json") == result
