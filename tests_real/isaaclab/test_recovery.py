"""An exception inside Isaac Lab leaves no hook behind, and a full reset recovers from it."""

from contextlib import closing

import pytest
from isaaclab_tasks.core.cartpole.cartpole_direct_env import CartpoleEnv

from gymvec_compat import UnsupportedError, wrap
from tests_real.faults import Tripwire, check_recovery, undisturbed_rollout
from tests_real.isaaclab.exactness import each_mode
from tests_real.isaaclab.features import DIRECT, MANAGER, MARL, Case, warm_up
from tests_real.isaaclab.replay import forked, random_actions
from tests_real.isaaclab.terms import both, command, direct_noise, term_history, term_noise

CASES = {
    "direct": Case(DIRECT, direct_noise),
    "manager-based": Case(MANAGER, both(term_history, term_noise, command(spread=1.0))),
    "multi-agent": Case(MARL),
}


@pytest.fixture(scope="class", params=CASES)
def env(request):
    case = CASES[request.param]
    warm_up(case)
    with closing(case.bare(compute_final_obs=True)) as env:
        yield env


def sites_of(env):
    shared = {"physics": (env.sim, "step"), "row reset": (env, "_reset_idx")}
    if not hasattr(env, "observation_manager"):
        names = {"rewards": "_get_rewards", "dones": "_get_dones", "observing": "_get_observations"}
        return shared | {site: (env, name) for site, name in names.items()}
    return shared | {
        "rewards": (env.reward_manager, "compute"),
        "dones": (env.termination_manager, "compute"),
        "commands": (env.command_manager, "compute"),
        "observing": (env.observation_manager, "compute"),
    }


class TestEachCall:
    """A class, so that its env is closed before another test builds one."""

    @each_mode
    def test_a_full_reset_recovers_from_an_exception_in_any_call(self, env, mode, monkeypatch):
        actions = random_actions(env, 0)
        undisturbed = forked(lambda: undisturbed_rollout(wrap(env, autoreset_mode=mode), actions))
        wire = Tripwire(monkeypatch, sites_of(env))
        forked(lambda: check_recovery(wrap(env, autoreset_mode=mode), wire, actions, undisturbed))


def test_an_interrupted_verification_is_made_again():
    passes, interrupts = [], [KeyboardInterrupt()]

    class HiddenState(CartpoleEnv):
        """Shows its state only once it has stepped, which is after ``wrap`` has looked for it."""

        def _get_observations(self):
            if self.common_step_counter and interrupts:
                raise interrupts.pop()
            passes.append(self.common_step_counter)
            return {"policy": super()._get_observations()["policy"] + sum(passes)}

    def time_out(envs):
        envs.reset(seed=0)
        envs.episode_length_buf = [envs.max_episode_length, 0, 0, 0]
        envs.step(random_actions(envs, 0))

    with closing(Case(DIRECT, cls=HiddenState).converted()) as envs:
        with pytest.raises(KeyboardInterrupt):
            time_out(envs)
        with pytest.raises(UnsupportedError, match="state out of reach"):
            time_out(envs)
