"""Run each trainer for one rollout, and read from its own buffers what it would learn from."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version

import stable_baselines3 as sb3
import torch
from isaaclab_rl.rsl_rl import handle_deprecated_rsl_rl_cfg
from isaaclab_tasks.utils import load_cfg_from_registry
from rl_games.torch_runner import Runner as RlGamesRunner
from rsl_rl.runners import OnPolicyRunner
from skrl.utils.runner.torch import Runner as SkrlRunner
from tensordict import TensorDict
from torchrl.collectors import Collector

from gymvec_compat import trainers
from tests.trainers.counters import STEPS

TASK_ID = "Isaac-Cartpole-Direct"
DISCOUNT = 0.99


@dataclass
class Stored:
    """From a trainer that keeps next observations."""

    next_obs: torch.Tensor
    rewards: torch.Tensor
    terminal: torch.Tensor

    def has_no_bootstrap(self, truth):
        return self.terminal

    def bootstraps_from(self, obs, truth):
        return ~self.terminal & self.next_obs.float().isclose(obs, atol=1e-6).all(-1)

    def is_plain_step(self, truth):
        return self.bootstraps_from(truth.final, truth) & self.rewards.isclose(truth.reward)


@dataclass
class Added:
    """From a trainer that adds the discounted value to the reward of a time-out."""

    rewards: torch.Tensor
    value_of: Callable
    #: Where its returns stop.
    ended: torch.Tensor
    reward_scale: float = 1.0

    def has_no_bootstrap(self, truth):
        return self.ended & self._adds(0, truth)

    @torch.no_grad()
    def bootstraps_from(self, obs, truth):
        values = torch.stack([self.value_of(each).flatten() for each in obs])
        return self.ended & self._adds(DISCOUNT * values, truth)

    def is_plain_step(self, truth):
        return ~self.ended & self._adds(0, truth)

    def _adds(self, amount, truth):
        return (self.rewards - self.reward_scale * truth.reward - amount).abs() < 2e-6


def verdict(seen, truth):
    """What was bootstrapped from at time-outs and at terminations, and how often."""
    assert seen.is_plain_step(truth)[~(truth.terminal | truth.timed_out)].all()
    matches = {
        name: seen.bootstraps_from(getattr(truth, name), truth)
        for name in ("final", "previous", "reset")
    }
    matches["nothing"] = seen.has_no_bootstrap(truth)
    if isinstance(seen, Stored):
        matches["NaN"] = ~seen.terminal & seen.next_obs.isnan().all(-1)

    def count(where):
        names = (
            [name for name, match in matches.items() if match[tuple(at)]] for at in where.nonzero()
        )
        return dict(Counter(" or ".join(each) or "other" for each in names))

    return count(truth.timed_out), count(truth.terminal)


def exact(truth):
    time_outs, terminations = int(truth.timed_out.sum()), int(truth.terminal.sum())
    return {"final": time_outs} if time_outs else {}, {"nothing": terminations}


def critic_group(obs):
    """A counter env's critic group, given its policy group."""
    return obs[:, :1].repeat(1, 3)


def sb3_ppo(env):
    model = sb3.PPO("MlpPolicy", env, 0.0, STEPS, STEPS * env.num_envs, n_epochs=1, device="cpu")
    # With SB3's zero biases, a counter's reset observation would be worth exactly nothing.
    torch.nn.init.ones_(model.policy.value_net.bias)
    model.learn(STEPS * env.num_envs)
    buffer = model.rollout_buffer
    ended = torch.tensor([*buffer.episode_starts[1:].tolist(), model._last_episode_starts.tolist()])
    return Added(torch.tensor(buffer.rewards), model.policy.predict_values, ended.bool())


def sb3_sac(env):
    size = STEPS * env.num_envs
    model = sb3.SAC(
        "MlpPolicy",
        env,
        buffer_size=size,
        learning_starts=size - 2 * env.num_envs,
        batch_size=8,
        device="cpu",
    )
    buffer = model.learn(size).replay_buffer
    terminal = buffer.dones * (1 - buffer.timeouts) > 0
    return Stored(*map(torch.tensor, (buffer.next_observations, buffer.rewards, terminal)))


def skrl_config(**agent):
    """Isaac Lab's own, run for fewer steps than its first update needs."""
    cfg = load_cfg_from_registry(TASK_ID, "skrl_cfg_entry_point")
    cfg["agent"].update(agent)
    cfg["agent"]["experiment"].update(write_interval=0, checkpoint_interval=0)
    cfg["trainer"].update(
        timesteps=STEPS, disable_progressbar=True, close_environment_at_exit=False
    )
    return cfg


def skrl_ppo(env, **settings):
    runner = SkrlRunner(env, skrl_config(**settings))
    runner.run()
    return read_skrl_ppo(runner.agent, reward_scale=0.1)


def read_skrl_ppo(agent, reward_scale=1.0):
    def value_of(obs):
        inputs = {"observations": agent._observation_preprocessor(obs), "states": critic_group(obs)}
        return agent._value_preprocessor(agent.value.act(inputs, role="value")[0], inverse=True)

    rewards, terminated, truncated = (
        agent.memory.get_tensor_by_name(name)[:STEPS, :, 0]
        for name in ("rewards", "terminated", "truncated")
    )
    return Added(rewards, value_of, terminated | truncated, reward_scale)


def skrl_sac(env):
    cfg = skrl_config()
    network = [
        {
            "name": "net",
            "input": "concatenate([OBSERVATIONS, ACTIONS])",
            "layers": [8],
            "activations": "elu",
        }
    ]
    critic = cfg["models"]["value"] | {"network": network}
    roles = ("critic_1", "critic_2", "target_critic_1", "target_critic_2")
    cfg["models"] = {"separate": True, "policy": cfg["models"]["policy"]} | {
        role: dict(critic) for role in roles
    }
    cfg["memory"]["memory_size"] = STEPS
    experiment = cfg["agent"]["experiment"]
    cfg["agent"] = {
        "class": "SAC",
        "batch_size": 8,
        "learning_starts": STEPS - 2,
        "experiment": experiment,
    }
    runner = SkrlRunner(env, cfg)
    runner.run()
    return read_skrl_sac(runner.agent)


def read_skrl_sac(agent):
    stored = agent.memory.get_tensor_by_name
    return Stored(
        stored("next_observations"), stored("rewards")[..., 0], stored("terminated")[..., 0]
    )


def torchrl_collector(env):
    size = STEPS * env.batch_size[0]
    collector = Collector(
        env, frames_per_batch=size, total_frames=size, auto_register_policy_transforms=False
    )
    (batch,) = collector
    stored = batch["next"].transpose(0, 1)
    return Stored(stored["policy"], stored["reward"][..., 0], stored["terminated"][..., 0])


def rsl_rl_config():
    """Isaac Lab's own, for one rollout whose update changes no weight."""
    cfg = load_cfg_from_registry(TASK_ID, "rsl_rl_cfg_entry_point")
    cfg = handle_deprecated_rsl_rl_cfg(cfg, version("rsl-rl-lib")).to_dict()
    cfg["num_steps_per_env"] = STEPS
    cfg["algorithm"].update(
        learning_rate=0.0, schedule="fixed", num_learning_epochs=1, num_mini_batches=1
    )
    return cfg


def rsl_rl_ppo(env):
    runner = OnPolicyRunner(env, rsl_rl_config())
    runner.learn(1)

    def value_of(obs):
        return runner.alg.critic(
            TensorDict(policy=obs, critic=critic_group(obs), batch_size=len(obs))
        )

    storage = runner.alg.storage
    return Added(storage.rewards[..., 0], value_of, storage.dones[..., 0].bool())


def rl_games_config(num_envs):
    cfg = load_cfg_from_registry(TASK_ID, "rl_games_cfg_entry_point")
    cfg["params"]["torch_threads"] = 0
    cfg["params"]["config"].update(
        device="cpu",
        num_actors=num_envs,
        horizon_length=STEPS,
        minibatch_size=STEPS * num_envs,
        mini_epochs=1,
        max_epochs=1,
        torch_compile=False,
    )
    return cfg


def rl_games_rollout(cfg, runner=None):
    """The agent for the env registered as ``rlgpu``, after one rollout and before its update."""
    runner = runner or RlGamesRunner()
    runner.load(cfg)
    agent = runner.algo_factory.create(runner.algo_name, base_name="run", params=runner.params)
    agent.writer.close()
    for name, weight in agent.model.named_parameters():
        if name.endswith("value.bias"):
            torch.nn.init.ones_(weight)
    agent.init_tensors()
    agent.obs = agent.env_reset()
    agent.set_eval()
    with torch.no_grad():
        agent.play_steps_rnn() if agent.is_rnn else agent.play_steps()
    return agent


def read_rl_games(agent):
    stored = agent.experience_buffer.tensor_dict
    ended = torch.cat([stored["dones"][1:].bool(), agent.dones[None].bool()])

    def value_of(obs):
        return agent.get_values({"obs": obs, "states": critic_group(obs)})

    return Added(stored["rewards"][..., 0], value_of, ended, reward_scale=0.1)


def rl_games_ppo(env):
    env.register()
    return read_rl_games(rl_games_rollout(rl_games_config(env.num_envs)))


def rl_games_sac_agent(env, **settings):
    """After one rollout."""
    env.register()
    cfg = rl_games_config(env.num_envs)
    name, params = "soft_actor_critic", cfg["params"]
    params.update(algo={"name": "sac"}, model={"name": name})
    params["network"].update(name=name, separate=True, log_std_bounds=[-5, 2])
    params["config"].update(
        dict.fromkeys(("alpha_lr", "actor_lr", "critic_lr", "critic_tau"), 1e-3),
        reward_shaper={"scale_value": 1.0},
        num_steps_per_episode=STEPS,
        num_warmup_steps=1,
        init_alpha=1.0,
        learnable_temperature=True,
        batch_size=64,
        replay_buffer_size=STEPS * env.num_envs,
        **settings,
    )
    runner = RlGamesRunner()
    runner.load(cfg)
    agent = runner.algo_factory.create("sac", base_name="run", params=runner.params)
    agent.writer.close()
    agent.init_tensors()
    agent.algo_observer.after_init(agent)
    agent.obs = agent.env_reset()
    agent.play_steps(random_exploration=True)
    return agent


def rl_games_sac(env):
    buffer = rl_games_sac_agent(env).replay_buffer
    columns = (buffer.next_obses, buffer.rewards[:, 0], buffer.dones[:, 0])
    return Stored(*(each.unflatten(0, (STEPS, env.num_envs)) for each in columns))


#: For each name, this package's adapter and the probe.
PROBES = {
    "SB3 PPO": (trainers.to_sb3, sb3_ppo),
    "SB3 SAC": (trainers.to_sb3, sb3_sac),
    "skrl PPO": (trainers.to_skrl, skrl_ppo),
    "skrl SAC": (trainers.to_skrl, skrl_sac),
    "TorchRL": (trainers.to_torchrl, torchrl_collector),
    "RSL-RL": (trainers.to_rsl_rl, rsl_rl_ppo),
    "rl_games": (trainers.to_rl_games, rl_games_ppo),
    "rl_games SAC": (trainers.to_rl_games, rl_games_sac),
}
