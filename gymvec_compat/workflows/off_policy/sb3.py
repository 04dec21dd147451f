"""Stable-Baselines3's SAC and TD3, on Isaac Lab's wrapper."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import stable_baselines3
import torch
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.save_util import load_from_zip_file

from gymvec_compat.arrays.trees import tree_leaves, tree_map
from gymvec_compat.workflows.off_policy import (
    AUTO,
    action_bounds,
    batch_size,
    check_buffer_fits,
    hidden_layers,
)

#: In an ended row's info. ``VecNormalize`` clips its ``terminal_observation`` for good.
_FINAL_OBS = "gymvec_compat_final_obs"
_SB3S_BUFFER_SIZE = 1_000_000


def fit(env: Any, cfg: dict[str, Any]) -> None:
    """Gives Isaac Lab's wrapper ``env`` its bounds, and flat observations for an ``MlpPolicy``."""
    env.action_space = action_bounds(cfg["action_bounds"], env.unwrapped)
    if cfg["policy"] == "MlpPolicy" and not isinstance(env.observation_space, spaces.Box):
        size = sum(leaf.size for leaf in _one_row(env.observation_space))
        env.observation_space = spaces.Box(-np.inf, np.inf, (size,))
        env._process_obs = _flat_policy_group
    if cfg.get("policy_kwargs", {}).get("net_arch") == AUTO:  # evaluate reads it from the saved cfg
        cfg["policy_kwargs"]["net_arch"] = hidden_layers(env)
    step_wait = env.step_wait

    def step_and_keep_final_obs() -> Any:
        *_, dones, infos = result = step_wait()
        for row in dones.nonzero()[0]:
            infos[row][_FINAL_OBS] = infos[row]["terminal_observation"]
        return result

    env.step_wait = step_and_keep_final_obs


def _one_row(space: Any) -> list[Any]:
    return list(tree_leaves(create_empty_array(space)))


def _flat_policy_group(obs: Any) -> Any:
    leaves = [leaf.reshape(len(leaf), -1).float() for leaf in tree_leaves(obs["policy"])]
    return torch.cat(leaves, dim=1).cpu().numpy()


def check_buffer(env: Any, cfg: dict[str, Any]) -> str:
    size = int(cfg.get("buffer_size", _SB3S_BUFFER_SIZE))
    observation = sum(leaf.nbytes for leaf in _one_row(env.observation_space))
    bytes_each = 2 * observation + 4 * (env.action_space.low.size + 3)  # The reward and two flags.
    return check_buffer_fits(size, bytes_each, torch.device("cpu"), "agent.buffer_size", size)


def load_to_act(algorithm: str, path: str, env: Any, **kwargs: Any) -> Any:
    """Takes the place of ``PPO.load``. The agent keeps its own bounds, and gets no buffer."""
    no_buffer = {"buffer_size": 1, "n_steps": 1, "replay_buffer_kwargs": {}}
    return getattr(stable_baselines3, algorithm).load(path, **kwargs, **no_buffer)


def make_agent(policy: str, env: Any, **cfg: Any) -> Any:
    """Takes the place of ``PPO`` in Isaac Lab's script. What it saves is a plain SAC or TD3."""
    algorithm = getattr(stable_baselines3, cfg.pop("algorithm"))
    noise_std, resumes = cfg.pop("noise_std", None), False
    del cfg["action_bounds"]
    cfg["buffer_size"] = int(cfg.get("buffer_size", _SB3S_BUFFER_SIZE))  # People write 1e6.
    if cfg.get("batch_size") == AUTO:
        cfg["batch_size"] = batch_size(env.num_envs)
    if "warm_up_steps" in cfg:
        cfg.setdefault("learning_starts", cfg.pop("warm_up_steps") * env.num_envs)

    class Agent(algorithm):  # type: ignore[misc, valid-type]
        def load(self, path: str, env: Any, **kwargs: Any) -> Any:
            """With this run's settings and an empty buffer, and the saved network and bounds."""
            nonlocal resumes
            resumes = True
            saved = load_from_zip_file(path, device="cpu")[0]
            env.action_space = saved["action_space"]
            settings: Any = {"replay_buffer_class": None, "replay_buffer_kwargs": {}, **cfg}
            settings.pop("policy_kwargs", None)
            return super().load(path, env, **kwargs, **settings)

        def _sample_action(self, learning_starts: int, action_noise: Any, n_envs: int) -> Any:
            if noise_std:  # SB3 would draw each row's noise in a loop.
                mean = np.zeros((n_envs, *self.action_space.shape))
                action_noise = NormalActionNoise(mean, noise_std)
            # A trained policy would unlearn on a buffer that holds only random actions.
            return super()._sample_action(0 if resumes else learning_starts, action_noise, n_envs)

        def _store_transition(self, buffer: Any, *step: Any) -> None:
            def add(
                obs: Any, next_obs: Any, action: Any, reward: Any, dones: Any, infos: Any
            ) -> None:
                for row in dones.nonzero()[0]:
                    tree_map(
                        lambda a, b, row=row: np.copyto(a[row], b), next_obs, infos[row][_FINAL_OBS]
                    )
                buffer.add(obs, next_obs, action, reward, dones, infos)

            super()._store_transition(SimpleNamespace(add=add), *step)

    return Agent(policy, env, **cfg)
