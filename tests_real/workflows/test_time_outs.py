"""What each trainer has stored when its first update begins, against what the env went through."""

import gymnasium as gym
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium.envs.registration import load_env_creator
from isaaclab_tasks.utils import load_cfg_from_registry
from rl_games.common.a2c_common import A2CBase
from rsl_rl.algorithms import PPO as RslRlPPO
from skrl.agents.torch.ppo import PPO as SkrlPPO
from skrl.multi_agents.torch.ippo import IPPO
from skrl.multi_agents.torch.mappo import MAPPO
from tensordict import TensorDict
from torchrl.objectives.value import GAE

from tests.trainers.counters import STEPS, Truth
from tests_real.trainers import probes
from tests_real.trainers.witness import Diverging, Witness
from tests_real.workflows.commands import (
    LIBRARIES,
    NUM_ENVS,
    PENDULUM,
    arguments,
    ours,
    register,
    rl_games_compiling,
    stock,
    train,
    weights,
)

WITNESS = register("Test-Witness", probes.TASK_ID, Witness)
DIVERGING = register("Test-Diverging", probes.TASK_ID, Diverging)


def read_rsl_rl(algorithm, *_):
    def value_of(obs):
        return algorithm.critic(TensorDict(policy=obs, batch_size=len(obs)))

    storage = algorithm.storage
    return probes.Added(storage.rewards[..., 0], value_of, storage.dones[..., 0].bool())


def read_sb3(model):
    buffer = model.rollout_buffer
    ended = torch.tensor([*buffer.episode_starts[1:].tolist(), model._last_episode_starts.tolist()])
    return probes.Added(torch.tensor(buffer.rewards), model.policy.predict_values, ended.bool())


def read_torchrl(_, batch):
    stored = batch["next"].transpose(0, 1)
    return probes.Stored(stored["policy"], stored["reward"][..., 0], stored["terminated"][..., 0])


#: The first method that runs after a rollout, what reads the rollout, and overrides.
UPDATES = {
    "rsl_rl": (RslRlPPO, "compute_returns", read_rsl_rl, []),
    "sb3": (sb3.PPO, "train", read_sb3, []),
    "skrl": (
        SkrlPPO,
        "update",
        lambda agent: probes.read_skrl_ppo(agent, 0.1),
        [f"agent.agent.rollouts={STEPS}"],
    ),
    "rl_games": (
        A2CBase,
        "discount_values",
        lambda agent, *_: probes.read_rl_games(agent),
        [f"agent.params.config.horizon_length={STEPS}"],
    ),
    "torchrl": (GAE, "forward", read_torchrl, []),
}


class Judged(Exception):
    pass


def at_first_update(monkeypatch, owner, method, judge, command, argv):
    def stop(*args, **kwargs):
        raise Judged(judge(*args))

    monkeypatch.setattr(owner, method, stop)
    with pytest.raises(Judged) as stopped:
        command(argv)
    return stopped.value.args[0]


def verdicts(monkeypatch, command, library, *more):
    """What was bootstrapped from, and what should have been."""
    owner, method, read, overrides = UPDATES[library]

    def judge(*args):
        truth = Witness.latest.truth()
        assert truth.timed_out.any()
        return probes.verdict(read(*args), truth), probes.exact(truth)

    argv = arguments("train", library, WITNESS, *overrides, *more)
    return at_first_update(monkeypatch, owner, method, judge, command, argv)


@pytest.mark.parametrize("library", LIBRARIES)
def test_time_outs_bootstrap_from_the_final_observation(library, monkeypatch):
    found, exact = verdicts(monkeypatch, ours, library)
    assert found == exact


@pytest.mark.parametrize("backend", ["eager", pytest.param(None, marks=pytest.mark.full)])
def test_also_with_the_model_that_rl_games_compiles(backend, monkeypatch):
    """The eager backend traces the model as the default one does, but builds no C++ for it."""
    with rl_games_compiling(), torch.compiler.set_stance(force_backend=backend):
        found, exact = verdicts(monkeypatch, ours, "rl_games")
    assert found == exact


def test_the_stock_command_does_not(monkeypatch):
    (time_outs, _), _ = verdicts(monkeypatch, stock, "rsl_rl")
    assert time_outs.keys() == {"previous"}


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_finite_horizon_is_never_bootstrapped(library, monkeypatch):
    (time_outs, _), _ = verdicts(monkeypatch, ours, library, "env.is_finite_horizon=True")
    assert time_outs.keys() == {"nothing"}


def test_skrls_setting_is_the_users_to_keep_off(monkeypatch, capsys):
    off = "agent.agent.time_limit_bootstrap=False"
    (time_outs, _), _ = verdicts(monkeypatch, ours, "skrl", off)
    assert time_outs.keys() == {"nothing"}
    assert "time_limit_bootstrap is off as you asked" in capsys.readouterr().out


@pytest.mark.parametrize("library", LIBRARIES)
def test_diverged_rows_leave_the_weights_finite(library):
    tensors = weights(train(ours, "run", library, DIVERGING)).values()
    assert all(each.isfinite().all() and each.abs().max() < 1e5 for each in tensors)


Pendulum = load_env_creator(gym.spec(PENDULUM).entry_point)


class PendulumWitness(Pendulum):
    """Notes, for each agent, its observation and the state, side by side."""

    def __init__(self, cfg, **kwargs):
        cfg.episode_length_s = 4.5 * cfg.sim.dt * cfg.decimation
        self.starts, self.ends = [], []
        super().__init__(cfg, **kwargs)
        PendulumWitness.latest = self

    def truth(self, agent):
        starts = torch.stack([each[agent] for each in (*self.starts, self._inputs())])
        final, reward, terminated, timed_out = (
            torch.stack([each[agent] for each in column]) for column in zip(*self.ends, strict=True)
        )
        return Truth(starts[:-1], final, starts[1:], reward, terminated, timed_out > terminated)

    def _inputs(self):
        obs = Pendulum._get_observations(self)
        own = self.cfg.state_space != -1
        state = Pendulum._get_states(self) if own else torch.cat(list(obs.values()), dim=1)
        return {agent: torch.cat([each, state], dim=1) for agent, each in obs.items()}

    def _pre_physics_step(self, actions):
        self.starts.append(self._inputs())
        super()._pre_physics_step(actions)

    def _get_dones(self):
        terminated, timed_out = super()._get_dones()
        also = torch.arange(NUM_ENVS) % 4 == 0
        return {k: v | (timed_out[k] & also) for k, v in terminated.items()}, timed_out

    def _get_rewards(self):
        rewards = super()._get_rewards()
        outcome = (rewards, self.terminated_dict, self.time_out_dict)
        copies = ({key: value.clone() for key, value in each.items()} for each in outcome)
        self.ends.append((self._inputs(), *copies))
        return rewards


MULTI_AGENT_WITNESS = register("Test-Pendulum-Witness", PENDULUM, PendulumWitness)


@pytest.mark.parametrize("algorithm", [IPPO, MAPPO])
def test_each_agent_bootstraps_from_the_final_observation_and_state(algorithm, monkeypatch):
    name = algorithm.__name__
    cfg = load_cfg_from_registry(PENDULUM, f"skrl_{name.lower()}_cfg_entry_point")["agent"]
    assert (cfg["rollouts"], cfg["discount_factor"]) == (STEPS, probes.DISCOUNT)

    def judge_one(agents, uid):
        size = agents.observation_spaces[uid].shape[0]

        def value_of(both):
            inputs = {
                "observations": agents._observation_preprocessor[uid](both[:, :size]),
                "states": agents._state_preprocessor[uid](both[:, size:]),
            }
            values = agents.values[uid].act(inputs, role="value")[0]
            return agents._value_preprocessor[uid](values, inverse=True)

        rewards, terminated, truncated = (
            agents.memories[uid].get_tensor_by_name(each)[..., 0]
            for each in ("rewards", "terminated", "truncated")
        )
        seen = probes.Added(rewards, value_of, terminated | truncated, cfg["rewards_shaper_scale"])
        truth = PendulumWitness.latest.truth(uid)
        assert truth.timed_out.any()
        return probes.verdict(seen, truth), probes.exact(truth)

    def judge(agents):
        return [judge_one(agents, uid) for uid in agents.possible_agents]

    argv = arguments("train", "skrl", MULTI_AGENT_WITNESS, "--algorithm", name)
    for found, exact in at_first_update(monkeypatch, algorithm, "update", judge, ours, argv):
        assert found == exact
