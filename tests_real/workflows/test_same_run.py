"""Until a row times out, ``train`` is the stock command. Go2 is a stand-in robot, with noise on."""

import pytest
import torch
from isaaclab.envs import ManagerBasedRLEnv

from tests_real.workflows.commands import (
    CARTPOLE,
    LIBRARIES,
    PENDULUM,
    ours,
    register,
    stock,
    train,
    weights,
)


class Falling(ManagerBasedRLEnv):
    """Rows terminate after 3 to 18 steps, and none times out even if its start is staggered."""

    resets = 0

    def step(self, action):
        self.episode_length_buf %= 32
        return super().step(action)

    def load_managers(self):
        self.cfg.terminations.time_out.time_out = False
        self.cfg.terminations.time_out.func = lambda env: (
            env.episode_length_buf >= 3 + torch.arange(env.num_envs)
        )
        super().load_managers()

    def _reset_idx(self, env_ids):
        Falling.resets += 1
        super()._reset_idx(env_ids)


GO2 = register("Test-Falling-Go2", "Isaac-Velocity-Flat-UnitreeGo2", Falling)


def assert_same_weights(one, other):
    assert len(weights(one)) >= 6
    torch.testing.assert_close(weights(one), weights(other), rtol=0, atol=0)


@pytest.mark.parametrize("library", LIBRARIES)
def test_go2_learns_the_same_weights(library, capsys):
    Falling.resets = 0
    mine = train(ours, "ours", library, GO2)
    assert Falling.resets > 20
    assert capsys.readouterr().out.count("gymvec-compat: time-outs bootstrap from the final") == 1
    assert_same_weights(mine, train(stock, "stock", library, GO2))


@pytest.mark.parametrize("algorithm", ["IPPO", "MAPPO", "PPO"])
def test_a_multi_agent_task_learns_the_same_weights(algorithm):
    more = ("skrl", PENDULUM, "--algorithm", algorithm)
    assert_same_weights(train(ours, "ours", *more), train(stock, "stock", *more))


@pytest.mark.parametrize(
    "library",
    [
        "rsl_rl",
        *(pytest.param(each, marks=pytest.mark.full) for each in ("sb3", "skrl", "rl_games")),
    ],
)
def test_each_command_resumes_from_the_others_checkpoint(library):
    """Both resume from each file, and must then agree. TorchRL's script cannot resume."""
    task = register(f"Test-Resumed-{library}", CARTPOLE, Falling)
    for name, writer in {"ours": ours, "stock": stock}.items():
        first = train(writer, name, library, task, iterations=1)
        more = (library, task, "--checkpoint", str(first))
        resumed = [train(each, f"{name}-{i}", *more) for i, each in enumerate((ours, stock))]
        assert_same_weights(*resumed)
    with pytest.raises(AssertionError):
        assert_same_weights(resumed[0], first)
