"""Training on whichever RSL-RL is installed, since each simulator pins another."""

from importlib.metadata import version

import pytest
import torch
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict
from torch.utils.tensorboard import SummaryWriter

from gymvec_compat.trainers import to_rsl_rl
from gymvec_compat.trainers.rsl_rl import use_final_obs
from tests.trainers.counters import STEPS, bare, counter_truth

MAJOR = int(version("rsl-rl-lib").split(".")[0])
DISCOUNT = 0.9


def config(rnn_type):
    """For one rollout, whose update changes no weight."""
    ppo = {"class_name": "PPO", "gamma": DISCOUNT, "learning_rate": 0.0, "schedule": "fixed"}
    cfg = {
        "num_steps_per_env": STEPS,
        "save_interval": 1,
        "algorithm": ppo | {"num_mini_batches": 1, "rnd_cfg": None},
        "obs_groups": {"policy" if MAJOR < 4 else "actor": ["policy"], "critic": ["critic"]},
    }
    rnn = {"rnn_type": rnn_type, "rnn_hidden_dim": 8} if rnn_type else {}
    if MAJOR < 4:
        return cfg | {"policy": {"class_name": "ActorCritic" + "Recurrent" * bool(rnn), **rnn}}
    model = {"class_name": "RNNModel" if rnn else "MLPModel", **rnn}
    gaussian = {"distribution_cfg": {"class_name": "GaussianDistribution"}}
    return cfg | {
        "actor": model | ({"stochastic": True} if MAJOR < 5 else gaussian),
        "critic": model,
    }


@pytest.mark.parametrize("rnn_type", [None, "lstm", "gru"])
def test_a_time_out_bootstraps_from_the_final_observation(rnn_type, tmp_path, monkeypatch):
    logged = {}

    def note(writer, tag, value, *args, **kwargs):
        logged[tag.split("/", 1)[-1]] = value

    monkeypatch.setattr(SummaryWriter, "add_scalar", note)
    torch.manual_seed(0)
    runner = OnPolicyRunner(to_rsl_rl(bare()), config(rnn_type), str(tmp_path))
    if rnn_type == "gru":
        use_final_obs(runner)  # It must not add a second bootstrap.
    runner.learn(1)
    # Each step earns 1, so a bonus that reached the log would part the return from the length.
    assert logged["mean_reward"] == pytest.approx(logged["mean_episode_length"])
    model = runner.alg.policy if MAJOR < 4 else runner.alg.critic
    value_of = model.evaluate if MAJOR < 4 else model

    # Every episode shows 0, 1, 2 and so on, so one long episode gives the value of each count.
    model.reset()
    with torch.no_grad():
        each = (TensorDict(critic=torch.full((1, 3), float(n)), batch_size=1) for n in range(8))
        values = torch.cat([value_of(obs) for obs in each])[:, 0]
    truth, storage = counter_truth(), runner.alg.storage
    bonus = DISCOUNT * values[truth.final[..., 0].long()] * truth.timed_out
    torch.testing.assert_close(storage.rewards[..., 0], 1 + bonus)
    torch.testing.assert_close(storage.values[..., 0], values[truth.previous[..., 0].long()])
