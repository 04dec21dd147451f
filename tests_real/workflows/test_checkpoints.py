"""``evaluate --checkpoint`` acts as the stock ``play`` does, on observations that are scripted."""

import json
import pickle
import shutil
from pathlib import Path

import gymnasium as gym
import pytest
import torch
from gymnasium.envs.registration import load_env_creator
from isaaclab_rl.rsl_rl import RslRlRNNModelCfg
from isaaclab_tasks.core.cartpole.agents.rsl_rl_ppo_cfg import CartpoleDirectPPORunnerCfg
from isaaclab_tasks.core.cartpole.cartpole_direct_env import CartpoleEnv
from isaaclab_tasks.utils import load_cfg_from_registry

from gymvec_compat.evaluation import Report
from tests_real.workflows.commands import (
    CARTPOLE,
    LIBRARIES,
    NUM_ENVS,
    PENDULUM,
    arguments,
    ours,
    register,
    stock,
    train,
)

ROWS, STEPS = torch.arange(NUM_ENVS), 12
LENGTHS = 2 + ROWS % 3
SCRIPT = 3 * torch.randn(NUM_ENVS, 5, 9, generator=torch.Generator().manual_seed(0)) + 2


class Scripted:
    """What a row sees depends only on its step in the episode. It notes the actions."""

    actions = None

    def scripted(self, size):
        return SCRIPT[ROWS, self.episode_length_buf.clamp(max=4), :size]

    def _pre_physics_step(self, actions):
        if Scripted.actions is not None:
            if len(Scripted.actions) == STEPS and Scripted.interrupts:
                raise KeyboardInterrupt
            by_agent = actions if isinstance(actions, dict) else {"": actions}
            Scripted.actions.append(torch.cat([by_agent[key] for key in sorted(by_agent)], dim=1))
        super()._pre_physics_step(actions)


class ScriptedCartpole(Scripted, CartpoleEnv):
    def _get_observations(self):
        return {"policy": self.scripted(4)}

    def _get_dones(self):
        return self.episode_length_buf >= LENGTHS, ROWS < 0


class ScriptedPendulum(Scripted, load_env_creator(gym.spec(PENDULUM).entry_point)):
    def _get_observations(self):
        return {key: self.scripted(box.shape[0]) for key, box in self.observation_spaces.items()}

    def _get_dones(self):
        flags = self.episode_length_buf >= LENGTHS, ROWS < 0
        return tuple(dict.fromkeys(self.possible_agents, each) for each in flags)


def recurrent_rsl_rl():
    cfg = CartpoleDirectPPORunnerCfg()
    cfg.actor = RslRlRNNModelCfg(
        hidden_dims=[8],
        activation="tanh",
        obs_normalization=True,
        distribution_cfg=cfg.actor.distribution_cfg,
        rnn_type="lstm",
        rnn_hidden_dim=8,
        rnn_num_layers=2,
    )
    cfg.clip_actions = 0.3
    return cfg


def recurrent_rl_games():
    cfg = load_cfg_from_registry("Isaac-Cartpole-Direct", "rl_games_cfg_entry_point")
    cfg["params"]["network"]["rnn"] = {"name": "gru", "units": 8, "layers": 1}
    cfg["params"]["config"] |= {"seq_length": 4, "normalize_input": True}
    return cfg


def normalized_sb3():
    cfg = load_cfg_from_registry(CARTPOLE, "sb3_cfg_entry_point")
    return cfg | {"normalize_input": True, "clip_obs": 1.5}


TASK = register(
    "Test-Scripted",
    "Isaac-Cartpole-Direct",
    ScriptedCartpole,
    rsl_rl_cfg_entry_point=recurrent_rsl_rl,
    rl_games_cfg_entry_point=recurrent_rl_games,
    sb3_cfg_entry_point=normalized_sb3,
)
MULTI_AGENT = register("Test-Scripted-Pendulum", PENDULUM, ScriptedPendulum)


def actions_under(command, argv):
    Scripted.actions, Scripted.interrupts = [], argv[0] == "play"
    try:
        assert command(argv) == 0
        return torch.stack(Scripted.actions[:STEPS])
    finally:
        Scripted.actions = None


def evaluate(task, *checkpoints, more=()):
    files = [each for path in checkpoints for each in ("--checkpoint", str(path))]
    counts = ["--num-envs", str(NUM_ENVS), "--episodes", str(6 * NUM_ENVS)]
    return ["evaluate", task, "--device", "cpu", *counts, *files, *more]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A checkpoint of each library, by the stock command."""
    folder = tmp_path_factory.mktemp("runs")
    return {library: train(stock, folder, library, TASK, iterations=1) for library in LIBRARIES}


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_actions_are_those_of_play(library, trained):
    play = arguments("play", library, TASK, "--checkpoint", str(trained[library]))
    expected = actions_under(stock, play)
    assert expected.std() > 1e-3
    torch.testing.assert_close(actions_under(ours, evaluate(TASK, trained[library])), expected)


def test_our_play_exports_a_policy_that_acts_the_same():
    checkpoint = train(ours, "ours", "rsl_rl", TASK)
    play = arguments("play", "rsl_rl", TASK, "--checkpoint", str(checkpoint))
    expected = actions_under(ours, play)
    exported = checkpoint.parent / "exported" / "policy.pt"
    torch.testing.assert_close(actions_under(ours, evaluate(TASK, exported)), expected)
    torch.testing.assert_close(actions_under(stock, play), expected)


@pytest.mark.parametrize("algorithm", ["MAPPO", "PPO"])
def test_a_multi_agent_task(algorithm):
    more = ("skrl", MULTI_AGENT, "--algorithm", algorithm)
    checkpoint = train(ours, "ours", *more, iterations=1)
    expected = actions_under(stock, arguments("play", *more, "--checkpoint", str(checkpoint)))
    torch.testing.assert_close(actions_under(ours, evaluate(MULTI_AGENT, checkpoint)), expected)


def test_checkpoints_are_compared_on_the_same_seeds(trained, capsys):
    Path("away").mkdir()
    copy = shutil.copy(trained["torchrl"], "away/model.pt")
    more = ("--rl_library", "TorchRL", "--out", "report.json", "--plot", "report.png")
    argv = evaluate("Isaac-Cartpole-Direct", trained["torchrl"], trained["sb3"], copy, more=more)
    assert ours([*argv, "--max-steps", "5"]) == 0
    shown, report = capsys.readouterr(), Report.load("report.json")
    first, other, same = (
        [each.total_reward for each in report.episodes if each.policy == name]
        for name in report.policies
    )
    assert first == same != other
    assert all(name in shown.out for name in report.policies)
    assert Path("report.png").stat().st_size > 1000
    assert f"was trained on {TASK}, not on" in shown.err
    assert "the task's own config is used" in shown.err


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran").absolute(),)


def truncate(path):
    path.write_bytes(path.read_bytes()[:-99])


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[data.index(b"actor_state_dict")] ^= 1
    path.write_bytes(data)


def remove_normalizer(path):
    path.with_name("model_vecnormalize.pkl").unlink()


def poison_normalizer(path):
    path.with_name("model_vecnormalize.pkl").write_bytes(pickle.dumps(Payload()))


def claim_other_library(path):
    path.with_name("run.json").write_text(json.dumps({"library": "skrl"}))


def widen_network(path):
    settings = path.parent / "params" / "agent.yaml"
    settings.write_text(settings.read_text().replace("- 8\n", "- 9\n"))


@pytest.mark.parametrize(
    ("library", "damage", "message"),
    [
        ("rsl_rl", Path.unlink, "does not exist"),
        ("rsl_rl", truncate, "is truncated"),
        ("sb3", truncate, "is truncated"),
        ("rsl_rl", flip_a_bit, "checksum"),
        ("rsl_rl", lambda path: torch.save({"model": Payload()}, path), "could run code"),
        ("rsl_rl", claim_other_library, "looks like rsl_rl's"),
        ("rsl_rl", widen_network, "size mismatch"),
        ("sb3", remove_normalizer, "there is no"),
        ("sb3", poison_normalizer, "damaged"),
    ],
)
def test_a_bad_checkpoint_is_named_and_runs_no_code(library, damage, message, trained, capsys):
    path = Path(shutil.copytree(trained[library].parent, "run"), trained[library].name)
    damage(path)
    assert ours(evaluate(TASK, path)) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not Path("ran").exists()


@pytest.mark.parametrize("library", LIBRARIES)
def test_another_tasks_checkpoint_is_refused(library, trained, capsys):
    assert ours(evaluate(PENDULUM, trained[library])) == 2
    assert f"It was trained on {TASK}" in capsys.readouterr().err.splitlines()[-1]
