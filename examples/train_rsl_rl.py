"""Train PPO through RSL-RL's OnPolicyRunner, with the task's own config from Isaac Lab."""

import math
from importlib.metadata import version

import gymnasium as gym
from common import ShowProgress, parse_arguments
from isaaclab_rl.rsl_rl import handle_deprecated_rsl_rl_cfg
from isaaclab_tasks.utils import load_cfg_from_registry
from rsl_rl.runners import OnPolicyRunner

import gymvec_compat
from gymvec_compat.trainers import to_rsl_rl


def main(argv=None):
    args = parse_arguments(__doc__, argv, steps=3200)
    gymvec_compat.register()
    envs = gym.make_vec(
        args.task, args.num_envs, device=args.device, seed=args.seed, masked_resets=False
    )
    envs = ShowProgress(envs, "rsl_rl", args)

    cfg = load_cfg_from_registry(args.task, "rsl_rl_cfg_entry_point")
    cfg = handle_deprecated_rsl_rl_cfg(cfg, version("rsl-rl-lib"))
    with envs:
        runner = OnPolicyRunner(to_rsl_rl(envs), cfg.to_dict(), device=str(envs.device))
        runner.learn(math.ceil(args.steps / cfg.num_steps_per_env), init_at_random_ep_len=True)
        runner.save(str(args.output / "rsl_rl.pt"))


if __name__ == "__main__":
    main()
