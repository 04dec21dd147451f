"""Isaac Lab 2.3.2's real envs and managers, on a faked engine, against the replay oracle."""

from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version

import gymnasium as gym
import pytest
from isaaclab.envs import ManagerBasedRLEnv, mdp, multi_agent_to_single_agent
from isaaclab.managers import EventTermCfg, ObservationTermCfg

import gymvec_compat
from tests.helpers import assert_same
from tests_real.isaaclab import replay, terms
from tests_real.isaaclab.exactness import ExactnessTests
from tests_real.isaaclab2 import point_mass
from tests_real.isaaclab2.point_mass import (
    DirectCfg,
    DirectTask,
    ManagerCfg,
    MultiAgentCfg,
    MultiAgentTask,
)


@dataclass(frozen=True)
class Case:
    make: object
    config: type
    configure: object = terms.both()
    updates_after_reset: bool = False
    disabled_departs: bool = False


def managed(*changes, **expectations):
    return Case(ManagerBasedRLEnv, ManagerCfg, terms.both(*changes), **expectations)


def pushes(cfg):
    def push(env, env_ids):
        point_mass.state(env)[env_ids, 1] += 0.2

    interval = (1.5 * terms.STEP_DT,) * 2
    cfg.events.push = EventTermCfg(push, mode="interval", interval_range_s=interval)


def stock_history(cfg):
    policy = cfg.observations.policy
    policy.joint_pos_rel = ObservationTermCfg(mdp.last_action, history_length=3)
    policy.joint_vel_rel = None


def agent_noise(cfg):
    cfg.observation_noise_model = {"left": terms.BIASED.copy()}


CASES = {
    "direct": Case(DirectTask, DirectCfg),
    "direct, with noise added inside step": Case(DirectTask, DirectCfg, terms.direct_noise),
    "manager-based": managed(),
    "history, modifiers and noise": managed(terms.term_history, terms.filters, terms.term_noise),
    "group history": managed(terms.group_history),
    "history of stock terms alone": managed(stock_history),
    "commands": managed(terms.command(), updates_after_reset=True),
    "interval events": managed(pushes, updates_after_reset=True),
    "multi-agent, with noise": Case(MultiAgentTask, MultiAgentCfg, agent_noise),
    "multi-agent as one agent": Case(
        lambda cfg: multi_agent_to_single_agent(MultiAgentTask(cfg)), MultiAgentCfg
    ),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture
def env(case):
    cfg = case.config()
    case.configure(cfg)
    with closing(case.make(cfg)) as env:
        yield env


class TestExactness(ExactnessTests):
    pass


def test_make_vec_makes_a_registered_task(task_id):
    assert version("isaaclab") == "2.3.2"
    entry = {"env_cfg_entry_point": f"{point_mass.__name__}:ManagerCfg"}
    gym.register(task_id, "isaaclab.envs:ManagerBasedRLEnv", kwargs=entry)
    assert task_id in gymvec_compat.register()
    with closing(ManagerBasedRLEnv(ManagerCfg())) as env:
        expected = replay.run_bare(env, 9)
    with closing(gym.make_vec(task_id, num_envs=4, device="cpu")) as envs:
        assert_same([result[:4] for result in replay.run_converted(envs, 9)], expected)
    with pytest.raises(gymvec_compat.UnsupportedError, match="need Isaac Lab 3"):
        gym.make_vec(task_id, overrides=["physics=newton_mjwarp"])
