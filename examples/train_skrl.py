"""Train skrl's PPO through its Runner, with the task's own YAML from Isaac Lab."""

import gymnasium as gym
from common import ShowProgress, parse_arguments
from isaaclab_tasks.utils import load_cfg_from_registry
from skrl.utils.runner.torch import Runner

import gymvec_compat
from gymvec_compat.trainers import to_skrl


def main(argv=None):
    args = parse_arguments(__doc__, argv, steps=3200)
    gymvec_compat.register()
    envs = gym.make_vec(
        args.task, args.num_envs, device=args.device, seed=args.seed, masked_resets=False
    )
    envs = ShowProgress(envs, "skrl", args)

    cfg = load_cfg_from_registry(args.task, "skrl_cfg_entry_point")
    cfg["seed"] = args.seed
    cfg["agent"]["experiment"]["directory"] = str(args.output / "skrl")
    cfg["trainer"].update(
        timesteps=args.steps, disable_progressbar=True, close_environment_at_exit=False
    )
    with envs:
        Runner(to_skrl(envs), cfg).run()


if __name__ == "__main__":
    main()
