"""``--algorithm SAC`` and ``TD3``: training, resuming, playing, evaluating, and what is refused."""

import json
import re
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
import yaml
from isaaclab_tasks.core.cartpole.cartpole_direct_env import CartpoleEnv
from stable_baselines3 import SAC
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gymvec_compat.workflows import off_policy
from tests_real.workflows.commands import (
    CARTPOLE,
    NUM_ENVS,
    PENDULUM,
    arguments,
    ours,
    register,
    train,
    weights,
)

LIBRARIES = ("sb3", "skrl")
#: For each library: where its agent's settings are, and the return's tag.
PREFIX = {"sb3": "agent", "skrl": "agent.agent"}
RETURN = {"sb3": "rollout/ep_rew_mean", "skrl": "Reward / Total reward (mean)"}
SCRIPT = 3 * torch.randn(4, NUM_ENVS, 5, generator=torch.Generator().manual_seed(0))


class Scripted(CartpoleEnv):
    """Its observation is a dict that depends only on the step in the episode. It notes actions."""

    actions = stop_after = None

    def __init__(self, cfg, **kwargs):
        cfg.observation_space = {"b": 3, "a": 2}
        super().__init__(cfg, **kwargs)
        Scripted.actions = []

    def _pre_physics_step(self, actions):
        if len(Scripted.actions) == Scripted.stop_after:
            raise KeyboardInterrupt  # Nothing else ends play.
        Scripted.actions.append(actions.clone())
        super()._pre_physics_step(actions)

    def _get_observations(self):
        values = SCRIPT[self.episode_length_buf, torch.arange(NUM_ENVS)]
        return {"policy": {"b": values[:, :3], "a": values[:, 3:]}}

    def _get_dones(self):
        return self.episode_length_buf < 0, self.episode_length_buf >= 3


TASK = register("Test-Off-Policy", "Isaac-Cartpole-Direct", Scripted)


def quickly(library, algorithm, *more):
    own = {"sb3": "--log_interval=64", "skrl": "agent.agent.experiment.checkpoint_interval=0"}
    if (library, algorithm.upper()) == ("sb3", "TD3"):  # It would warm up for longer than the test.
        more = (f"agent.learning_starts={10 * NUM_ENVS}", *more)
    return ("--algorithm", algorithm, own[library], f"{PREFIX[library]}.gradient_steps=1", *more)


def saved_config(checkpoint):
    (path,) = (
        folder / "params/agent.yaml"
        for folder in checkpoint.parents
        if (folder / "run.json").exists()
    )
    return yaml.safe_load(path.read_text())


@pytest.mark.parametrize("algorithm", ["SAC", "td3"])
@pytest.mark.parametrize("library", LIBRARIES)
def test_a_run_is_played_and_evaluated_with_its_own_bounds(library, algorithm, capsys, monkeypatch):
    more = quickly(library, algorithm, "agent.action_bounds=[2,3]")
    checkpoint = train(ours, ".", library, TASK, *more, iterations=1)
    assert "actions are bounded to [2, 3]" in capsys.readouterr().out
    explored = torch.stack(Scripted.actions)
    assert len(explored) == 24
    assert 2 <= explored.min() < explored.max() <= 3
    (events,) = Path("logs", library, TASK).rglob("events.*")
    assert RETURN[library] in EventAccumulator(str(events)).Reload().Tags()["scalars"]
    (manifest,) = Path("logs").rglob("run.json")
    assert json.loads(manifest.read_text())["gymvec_compat"]["bootstrap"] == "final_observation"

    options = f"--device cpu --num-envs {NUM_ENVS} --episodes {NUM_ENVS} --checkpoint {checkpoint}"
    assert ours(["evaluate", TASK, *options.split()]) == 0
    evaluated = torch.stack(Scripted.actions[:3])
    assert 2 < evaluated.min() < evaluated.max() < 3
    assert not torch.allclose(explored[-3:], evaluated, atol=0.01), "training did not explore"

    monkeypatch.setattr(Scripted, "stop_after", 3)
    # One finds the newest run of the algorithm, and the other the checkpoint's algorithm.
    which = ("--algorithm", algorithm) if algorithm == "SAC" else ("--checkpoint", str(checkpoint))
    assert ours(arguments("play", library, TASK, *which)) == 0
    torch.testing.assert_close(torch.stack(Scripted.actions), evaluated)


@pytest.mark.parametrize("library", LIBRARIES)
def test_resuming_keeps_the_networks_the_temperature_and_the_bounds(library):
    def temperature(checkpoint):
        if library == "sb3":
            return SAC.load(checkpoint, n_steps=1).log_ent_coef.item()
        return weights(checkpoint)["/gymvec_compat/log_entropy_coefficient"].item()

    size = {"sb3": "agent.buffer_size=1e3", "skrl": "agent.memory.memory_size=1e2"}[library]
    more = quickly(library, "SAC", "agent.action_bounds=[2,3]", size)
    first = train(ours, "first", library, TASK, *more, iterations=1)
    more = ("--checkpoint", str(first), f"{PREFIX[library]}.learning_starts=9999")
    resumed = train(ours, "resumed", library, TASK, *more, iterations=1)
    torch.testing.assert_close(weights(resumed), weights(first), rtol=0, atol=0)
    assert temperature(resumed) == temperature(first)
    assert temperature(first) != pytest.approx(np.log({"sb3": 0.003, "skrl": 0.01}[library]))
    assert saved_config(resumed)["action_bounds"] == [[2], [3]]
    assert torch.stack(Scripted.actions).min() >= 2


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("by_name", [True, pytest.param(False, marks=pytest.mark.full)])
def test_a_tasks_own_config_wins(library, by_name, tmp_path, capsys):
    default = Path(off_policy.__file__).with_name("configs") / f"{library}_td3.yaml"
    own = re.sub("(layers|net_arch): auto", r"\1: [7, 7]", default.read_text())
    own = own.replace("action_bounds: auto", "")
    (tmp_path / "own.yaml").write_text(
        own.replace("algorithm: TD3", "").replace("STATES", "OBSERVATIONS")
    )
    entry = "own_cfg_entry_point" if by_name else f"{library}_td3_cfg_entry_point"
    task = register(
        f"Test-Own-{library}-{by_name}", CARTPOLE, **{entry: str(tmp_path / "own.yaml")}
    )
    more = quickly(library, "TD3", *["--agent", entry] * by_name)
    if library == "skrl":
        assert ours(arguments("train", library, task, *more)) == 2
        more += ("agent.action_bounds=auto",)
        assert more[-1] in capsys.readouterr().err
    shapes = {
        each.shape
        for each in weights(train(ours, "run", library, task, *more, iterations=1)).values()
    }
    assert (7, 7) in shapes
    assert (256, 256) not in shapes


@pytest.mark.full
@pytest.mark.parametrize("library", LIBRARIES)
def test_a_multi_agent_task_is_joined(library):
    checkpoint = train(ours, "run", library, PENDULUM, *quickly(library, "SAC"), iterations=1)
    options = f"--device cpu --num-envs 2 --episodes 2 --checkpoint {checkpoint}"
    assert ours(["evaluate", PENDULUM, *options.split()]) == 0


@pytest.mark.parametrize(
    ("library", "setting", "size"),
    [
        # Two observations of 5 floats and an action, with a reward and a flag or two.
        ("sb3", "agent.buffer_size=1000000000000", "56,000.00 GB"),
        ("skrl", "agent.memory.memory_size=62500000000", "49,000.00 GB"),
    ],
)
def test_a_buffer_that_cannot_fit_is_refused(library, setting, size, capsys):
    assert ours(arguments("train", library, TASK, "--algorithm", "SAC", setting)) == 2
    error = capsys.readouterr().err
    assert f"takes {size} on cpu" in error
    assert f"Lower {setting.partition('=')[0]}" in error
    assert not Scripted.actions


class Task:
    def __init__(self, space):
        self.single_action_space = space


def test_the_tasks_own_bounds_are_kept():
    space = gym.spaces.Box(np.float32([-9, 0, -np.inf]), np.float32([7, np.inf, np.inf]))
    bounds = off_policy.action_bounds("auto", Task(space))
    assert (bounds.low.tolist(), bounds.high.tolist()) == ([-9, 0, -1], [7, 1, 1])


@pytest.mark.parametrize("setting", [3, None, "wide", [1, -1], [0, np.inf], [[0, 0, 0], 1], [0]])
def test_bad_bounds_are_refused(setting):
    with pytest.raises(gym.error.Error, match=r"agent.action_bounds=\[LOW,HIGH\]"):
        off_policy.action_bounds(setting, Task(gym.spaces.Box(-1, 1, (2,))))


def test_other_actions_are_refused():
    with pytest.raises(gym.error.Error, match="SAC or TD3 needs actions in a Box"):
        off_policy.action_bounds("auto", Task(gym.spaces.Discrete(2)))
