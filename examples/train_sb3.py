"""Train Stable-Baselines3's PPO, and save it as <output>/sb3.zip."""

import gymnasium as gym
from common import ShowProgress, parse_arguments
from stable_baselines3 import PPO
from torch import nn

import gymvec_compat
from gymvec_compat.trainers import to_sb3


def main(argv=None):
    args = parse_arguments(__doc__, argv, steps=3200)
    gymvec_compat.register()
    envs = gym.make_vec(
        args.task,
        args.num_envs,
        device=args.device,
        seed=args.seed,
        action_bounds=(-1.0, 1.0),
        masked_resets=False,
    )
    envs = ShowProgress(envs, "sb3", args)

    with envs:
        model = PPO(
            "MlpPolicy",
            to_sb3(envs),
            n_steps=32,
            batch_size=8 * envs.num_envs,
            learning_rate=1e-3,
            policy_kwargs={"net_arch": [32, 32], "activation_fn": nn.ELU},
            seed=args.seed,
            device=envs.device,
        )
        model.learn(args.steps * envs.num_envs)
        model.save(args.output / "sb3.zip")


if __name__ == "__main__":
    main()
