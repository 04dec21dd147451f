"""The model in an ``nn/*.pth`` of rl_games."""

from typing import Any

import torch
from isaaclab_rl.rl_games import RlGamesVecEnvWrapper
from rl_games.torch_runner import Runner

from gymvec_compat.workflows.checkpoints.files import Checkpoint
from gymvec_compat.workflows.checkpoints.task import LoadedPolicy, Task, clipped


def load(checkpoint: Checkpoint, cfg: dict[str, Any], task: Task) -> LoadedPolicy:
    config, device = cfg["params"]["config"], str(task.device)
    config |= {"device": device, "device_name": device, "multi_gpu": False}
    config["player"] = {}  # It can name a folder to watch, whose files rl_games unpickles.
    env = RlGamesVecEnvWrapper.from_agent_cfg(task.single_agent_env, cfg)
    config["env_info"] = env.get_env_info()
    runner = Runner()
    runner.load(cfg)
    player = runner.create_player()
    # A compiled model's names have this prefix.
    weights = {k.replace("_orig_mod.", ""): v for k, v in checkpoint.contents["model"].items()}
    player.model.load_state_dict(weights)
    player.has_batch_dimension, player.batch_size = True, env.num_envs
    player.init_rnn()

    def act(obs: Any) -> torch.Tensor:
        actions = player.get_action(env._process_obs(dict(obs))["obs"], is_deterministic=True)
        return clipped(actions, env._clip_actions)

    def reset(rows: torch.Tensor) -> None:
        for state in player.states or ():
            state.masked_fill_(rows[:, None], 0.0)

    return LoadedPolicy(act, reset)
