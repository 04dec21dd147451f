"""The policy in a ``model.zip`` of Stable-Baselines3.

``PPO.load`` would unpickle the file's settings, so the network is built from the run's config.
"""

import copy
import pickle
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from isaaclab_rl.sb3 import Sb3VecEnvWrapper, process_sb3_cfg
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from gymvec_compat.arrays.trees import tree_map
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.hooks import Hooks
from gymvec_compat.workflows.checkpoints.files import Checkpoint
from gymvec_compat.workflows.checkpoints.task import LoadedPolicy, Task


def load(checkpoint: Checkpoint, cfg: dict[str, Any], task: Task) -> LoadedPolicy:
    native = task.single_agent_env
    space = copy.deepcopy(native.single_observation_space)  # The wrapper edits it for images.
    with Hooks([(native, "single_observation_space", space)]):
        env = wrapper = Sb3VecEnvWrapper(native)
    if cfg.get("normalize_input"):
        env = _normalized(env, checkpoint.path)
    cfg = process_sb3_cfg(cfg, env.num_envs)
    policy = PPO.policy_aliases[cfg["policy"]](
        PPO._wrap_env(env, verbose=0).observation_space,
        env.action_space,
        lambda progress: 0.0,
        use_sde=cfg.get("use_sde", False),
        **cfg.get("policy_kwargs", {}),
    ).to(task.device)
    policy.load_state_dict(checkpoint.contents)

    def act(obs: Any) -> Any:
        obs = wrapper._process_obs(obs)
        obs = obs if env is wrapper else env.normalize_obs(obs)
        return policy.predict(obs, deterministic=True)[0]

    return LoadedPolicy(act)


def _normalized(env: Any, model: Path) -> Any:
    path = model.with_name(model.stem.replace("model", "model_vecnormalize", 1) + ".pkl")
    if not path.exists():
        raise UnsupportedError(
            f"The run normalised its observations, but there is no {path}. Isaac Lab saves the "
            "statistics only with a run's last checkpoint: pass its model.zip."
        )
    try:
        with path.open("rb") as file:
            saved = _ArraysOnly(file).load()
        normalized = VecNormalize(env, clip_obs=saved.clip_obs, epsilon=saved.epsilon)
        tree_map(_copy_statistics, normalized.obs_rms, saved.obs_rms)
    except (pickle.UnpicklingError, EOFError, AttributeError) as error:
        raise UnsupportedError(
            f"{path} is truncated or damaged ({error}). Copy it again."
        ) from None
    return normalized


def _copy_statistics(own: Any, saved: Any) -> None:
    own.mean, own.var = saved.mean, saved.var


class _Inert(SimpleNamespace):
    """Stands for any class or function in a pickle: it keeps attributes, and does nothing."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})

    def __setitem__(self, key: Any, value: Any) -> None:
        pass


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        array: Any = np.zeros(1)
        makers: Any = (np.ndarray, np.dtype, array.__reduce__()[0], array.__reduce_ex__(5)[0])
        known = {each.__name__: each for each in (*makers, array[0].__reduce__()[0])}
        return known.get(name, _Inert) if module.partition(".")[0] == "numpy" else _Inert
