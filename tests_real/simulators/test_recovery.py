"""An exception inside a simulator leaves no hook behind, and a full reset recovers from it."""

import operator

import pytest

from gymvec_compat import wrap
from tests.helpers import MODES
from tests_real.faults import Tripwire, check_recovery, undisturbed_rollout
from tests_real.simulators.oracle import Follower, shielded
from tests_real.simulators.tasks import PUSH

_MANAGERS = {
    "rewards": "reward_manager.compute",
    "dones": "termination_manager.compute",
    "observing": "observation_manager.compute",
}
_MANISKILL = {
    "physics": "scene.step",
    "rewards": "get_reward",
    "dones": "evaluate",
    "observing": "_get_obs_extra",
    "row reset": "_initialize_episode",
}
_EMBODICHAIN = {
    "physics": "sim.update",
    "rewards": "get_reward",
    "dones": "get_info",
    "observing": "_extend_obs",
    "row reset": "_initialize_episode",
}
#: For each task, the methods to fail in, as reached from its env.
SITES = {
    "mjlab": _MANAGERS | {"physics": "sim.step", "row reset": "_reset_idx"},
    "unilab": _MANAGERS | {"physics": "backend.step_tensor", "row reset": "event_manager.apply"},
    "unilab_plain": {"physics": "apply_action", "outcome": "update_state", "row reset": "reset"},
    "maniskill": _MANISKILL,
    "maniskill_mock": _MANISKILL,
    "embodichain": _EMBODICHAIN,
    "embodichain_managers": _EMBODICHAIN,
}


def sites_of(task, env):
    paths = SITES[task.__name__.rpartition(".on_")[2]]
    methods = {site: operator.attrgetter(path)(env) for site, path in paths.items()}
    return {site: (each.__self__, paths[site].split(".")[-1]) for site, each in methods.items()}


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.value)
def test_a_full_reset_recovers_from_an_exception_in_any_call(task, mode, convert, monkeypatch):
    twin = convert(task.make(), autoreset_mode=mode)
    actions = PUSH[: twin.num_envs]
    undisturbed = undisturbed_rollout(twin, actions)

    env = task.make()
    wire = Tripwire(monkeypatch, sites_of(task, getattr(env, "unwrapped", env)))
    envs = convert(env, autoreset_mode=mode)
    check_recovery(envs, wire, actions, undisturbed)
    assert Follower(task, wrap(env, autoreset_mode=mode, **shielded(task))).run(4).episodes
