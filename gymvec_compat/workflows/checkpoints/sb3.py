"""The policy in a ``model.zip`` of Stable-Baselines3.

``PPO.load`` would unpickle the file's settings, so the network is built from the run's config.
"""

import copy
from typing import Any

from isaaclab_rl.sb3 import Sb3VecEnvWrapper, process_sb3_cfg
from stable_baselines3 import PPO, SAC, TD3
from stable_baselines3.common.vec_env import VecNormalize

from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.hooks import Hooks
from gymvec_compat.workflows.checkpoints.files import Checkpoint
from gymvec_compat.workflows.checkpoints.sb3_statistics import load_statistics, statistics_file
from gymvec_compat.workflows.checkpoints.task import LoadedPolicy, Task
from gymvec_compat.workflows.off_policy.sb3 import fit


def load(checkpoint: Checkpoint, cfg: dict[str, Any], task: Task) -> LoadedPolicy:
    native = task.single_agent_env
    space = copy.deepcopy(native.single_observation_space)  # The wrapper edits it for images.
    with Hooks([(native, "single_observation_space", space)]):
        env = wrapper = Sb3VecEnvWrapper(native)
    algorithm, settings = PPO, {"use_sde": cfg.get("use_sde", False)}
    if "algorithm" in cfg:
        fit(wrapper, cfg)
        algorithm, settings = {"SAC": (SAC, settings), "TD3": (TD3, {})}[cfg["algorithm"]]
    statistics = statistics_file(checkpoint.path)
    if statistics.exists():
        env = VecNormalize(env)
        saved = load_statistics(env, statistics)
        env.clip_obs, env.epsilon = saved.clip_obs, saved.epsilon
    elif cfg.get("normalize_input"):
        raise UnsupportedError(
            f"The run normalised its observations, but there is no {statistics}. `isaaclab train` "
            "saves the statistics only with a run's last checkpoint: pass its model.zip."
        )
    cfg = process_sb3_cfg(cfg, env.num_envs)
    policy = algorithm.policy_aliases[cfg["policy"]](
        PPO._wrap_env(env, verbose=0).observation_space,
        env.action_space,
        lambda progress: 0.0,
        **settings | cfg.get("policy_kwargs", {}),
    ).to(task.device)
    policy.load_state_dict(checkpoint.contents)

    def act(obs: Any) -> Any:
        obs = wrapper._process_obs(obs)
        obs = obs if env is wrapper else env.normalize_obs(obs)
        return policy.predict(obs, deterministic=True)[0]

    return LoadedPolicy(act)
