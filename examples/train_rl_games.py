"""Train rl_games' PPO through its Runner, with the task's own YAML from Isaac Lab."""

import math

import gymnasium as gym
from common import ShowProgress, parse_arguments
from isaaclab_tasks.utils import load_cfg_from_registry
from rl_games.common.algo_observer import IsaacAlgoObserver
from rl_games.torch_runner import Runner

import gymvec_compat
from gymvec_compat.trainers import to_rl_games


def main(argv=None):
    args = parse_arguments(__doc__, argv, steps=3200)
    gymvec_compat.register()
    cfg = load_cfg_from_registry(args.task, "rl_games_cfg_entry_point")
    limits, config = cfg["params"]["env"], cfg["params"]["config"]
    bounds = (-limits["clip_actions"], limits["clip_actions"])
    envs = gym.make_vec(
        args.task,
        args.num_envs,
        device=args.device,
        seed=args.seed,
        action_bounds=bounds,
        masked_resets=False,
    )
    envs = ShowProgress(envs, "rl_games", args)

    cfg["params"].update(seed=args.seed, torch_threads=0)
    config.update(
        device=str(envs.device),
        num_actors=envs.num_envs,
        minibatch_size=config["horizon_length"] * envs.num_envs // 8,
        max_epochs=math.ceil(args.steps / config["horizon_length"]),
        train_dir=str(args.output / "rl_games"),
        torch_compile=False,
        print_stats=False,
    )
    with envs:
        to_rl_games(envs, clip_observations=limits["clip_observations"]).register()
        runner = Runner(IsaacAlgoObserver())
        runner.load(cfg)
        runner.run({"train": True})


if __name__ == "__main__":
    main()
