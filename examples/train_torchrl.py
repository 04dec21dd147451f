"""Train PPO with TorchRL's collector, advantage estimator and loss."""

import math

import gymnasium as gym
import torch
from common import ShowProgress, parse_arguments
from tensordict.nn import AddStateIndependentNormalScale, TensorDictModule
from torch import nn
from torchrl.collectors import Collector
from torchrl.modules import MLP, IndependentNormal, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

import gymvec_compat
from gymvec_compat.trainers import to_torchrl

HORIZON, EPOCHS, MINIBATCHES = 32, 5, 4


def main(argv=None):
    args = parse_arguments(__doc__, argv, steps=3200)
    gymvec_compat.register()
    envs = gym.make_vec(
        args.task, args.num_envs, device=args.device, seed=args.seed, action_bounds=(-1.0, 1.0)
    )
    envs = ShowProgress(envs, "torchrl", args)

    with envs:
        env = to_torchrl(envs)
        actor = train(env, iterations=math.ceil(args.steps / HORIZON))
        torch.save(actor.state_dict(), args.output / "torchrl.pt")


def train(env, iterations):
    inputs, outputs = env.observation_spec["policy"].shape[-1], env.action_spec.shape[-1]
    mean = MLP(inputs, outputs, num_cells=[32, 32], activation_class=nn.ELU)
    gaussian = nn.Sequential(mean, AddStateIndependentNormalScale(outputs))
    actor = ProbabilisticActor(
        TensorDictModule(gaussian, in_keys=["policy"], out_keys=["loc", "scale"]),
        in_keys=["loc", "scale"],
        distribution_class=IndependentNormal,
        return_log_prob=True,
    ).to(env.device)
    value = MLP(inputs, 1, num_cells=[32, 32], activation_class=nn.ELU)
    critic = ValueOperator(value, in_keys=["policy"]).to(env.device)
    advantage = GAE(gamma=0.99, lmbda=0.95, value_network=critic, average_gae=True)
    loss = ClipPPOLoss(actor, critic, entropy_bonus=False)
    optimizer = torch.optim.Adam(loss.parameters(), lr=1e-3)

    size = HORIZON * env.batch_size[0]
    collector = Collector(
        env,
        actor,
        frames_per_batch=size,
        total_frames=iterations * size,
        auto_register_policy_transforms=True,
    )
    for batch in collector:
        with torch.no_grad():
            samples = advantage(batch).reshape(-1)
        for _ in range(EPOCHS):
            for indices in torch.randperm(size, device=env.device).chunk(MINIBATCHES):
                terms = loss(samples[indices])
                optimizer.zero_grad()
                (terms["loss_objective"] + terms["loss_critic"]).backward()
                nn.utils.clip_grad_norm_(loss.parameters(), 1.0)
                optimizer.step()
    return actor


if __name__ == "__main__":
    main()
