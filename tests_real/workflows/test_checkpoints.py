"""``evaluate --checkpoint`` acts as the stock ``play`` does, on observations that are scripted."""

import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import pytest
import torch
from gymnasium.envs.registration import load_env_creator
from isaaclab_rl.rsl_rl import RslRlRNNModelCfg
from isaaclab_tasks.core.cartpole.agents.rsl_rl_ppo_cfg import CartpoleDirectPPORunnerCfg
from isaaclab_tasks.core.cartpole.cartpole_direct_env import CartpoleEnv
from isaaclab_tasks.utils import load_cfg_from_registry
from rsl_rl.runners import OnPolicyRunner
from stable_baselines3.common.callbacks import CheckpointCallback

import gymvec_compat
from gymvec_compat import Report, wrap
from gymvec_compat.testing import CounterTask, SameStepCounterEnv
from gymvec_compat.trainers import to_rsl_rl
from tests_real.workflows.commands import (
    CARTPOLE,
    LIBRARIES,
    NUM_ENVS,
    PENDULUM,
    arguments,
    ours,
    register,
    rl_games_compiling,
    stock,
    train,
)

ROWS, STEPS = torch.arange(NUM_ENVS), 12
LENGTHS = 2 + ROWS % 3
SCRIPT = 3 * torch.randn(NUM_ENVS, 5, 9, generator=torch.Generator().manual_seed(0)) + 2


class Scripted:
    """What a row sees depends only on its step in the episode. It notes the actions."""

    actions = cfg_in_use = None

    def scripted(self, size):
        return SCRIPT[ROWS, self.episode_length_buf.clamp(max=4), :size]

    def _pre_physics_step(self, actions):
        Scripted.cfg_in_use = self.cfg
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
    more = (TASK, "env.action_scale=-50.0")
    return {library: train(stock, folder, library, *more, iterations=1) for library in LIBRARIES}


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_actions_are_those_of_play_and_the_task_is_the_runs(library, trained, capsys):
    play = arguments("play", library, TASK, "--checkpoint", str(trained[library]))
    expected = actions_under(stock, play)
    assert expected.std() > 1e-3
    torch.testing.assert_close(actions_under(ours, evaluate(TASK, trained[library])), expected)
    assert Scripted.cfg_in_use.action_scale == -50
    assert "task:\n  env.action_scale = -50.0 (stock: 100.0)\n╭" in capsys.readouterr().out


@pytest.mark.full
def test_a_model_that_rl_games_compiled_trains_and_acts_as_under_play():
    task = register("Test-Scripted-Compiled", "Isaac-Cartpole-Direct", ScriptedCartpole)
    with rl_games_compiling():
        checkpoint = train(ours, "ours", "rl_games", task)
        play = arguments("play", "rl_games", task, "--checkpoint", str(checkpoint))
    expected = actions_under(stock, play)
    assert expected.std() > 1e-3
    torch.testing.assert_close(actions_under(ours, evaluate(task, checkpoint)), expected)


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
    assert ours(argv) == 2
    assert ours([*argv, "--max-steps", "5", "--task-from", "stock"]) == 0
    shown, report = capsys.readouterr(), Report.load("report.json")
    first, other, same = (
        [each.total_reward for each in report.episodes if each.policy == name]
        for name in report.policies
    )
    assert first == same != other
    assert all(name in shown.out for name in report.policies)
    assert Path("report.png").stat().st_size > 1000
    assert f"was trained on {TASK}, not on" in shown.out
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


def edit(name, old, new):
    def damage(path):
        (file,) = Path("run").rglob(name)
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))

    return damage


def disguise_a_program(path):
    torch.jit.save(torch.jit.script(torch.nn.Linear(4, 1)), path)


def copy_of(checkpoint):
    run = next(each for each in checkpoint.parents if (each / "params").exists())
    return shutil.copytree(run, Path("run")) / checkpoint.relative_to(run)


TOUCH = "open('ran','w')"
BESIDE = f"""
from rsl_rl.models import RNNModel
{TOUCH}.close()
class Mine(RNNModel): ...
"""


@pytest.mark.parametrize(
    ("library", "damage", "message"),
    [
        ("rsl_rl", Path.unlink, "does not exist"),
        ("rsl_rl", truncate, "is truncated"),
        ("sb3", truncate, "is truncated"),
        ("rsl_rl", flip_a_bit, "checksum"),
        ("rsl_rl", lambda path: torch.save({"model": Payload()}, path), "could run code"),
        ("rsl_rl", claim_other_library, "looks like rsl_rl's"),
        ("rsl_rl", edit("agent.yaml", "- 8\n", "- 9\n"), "size mismatch"),
        ("rsl_rl", disguise_a_program, "is a TorchScript program"),
        (
            "rsl_rl",
            edit("agent.yaml", "GaussianDistribution", "beside.Mine"),
            "--trust beside.Mine",
        ),
        ("skrl", edit("agent.yaml", "KLAdaptiveLR", TOUCH), "--trust"),
        ("skrl", edit("agent.yaml", "class: PPO", "class: 7"), "does not fit"),
        ("skrl", edit("agent.yaml", "output: ACTIONS", f"output: {TOUCH} and ACTIONS"), "--trust"),
        ("sb3", lambda path: Path("run/params/env.yaml").unlink(), "has no params/env.yaml"),
        ("sb3", edit("env.yaml", "action_scale", "Action_scale"), "cannot be given"),
        ("sb3", edit("env.yaml", "-50.0", "!!python/object/apply:open [ran, w]"), "cannot be"),
        ("sb3", edit("env.yaml", "-50.0", "!!python/name:beside.Mine"), "--trust beside.Mine"),
        ("sb3", edit("env.yaml", "func: isaaclab.", "func: beside:"), "--trust beside:"),
        ("sb3", edit("env.yaml", "cartpole.usd", "other.usd"), "--trust"),
        ("sb3", remove_normalizer, "there is no"),
        ("sb3", poison_normalizer, "damaged"),
    ],
)
@pytest.mark.usefixtures("_module_beside")
def test_a_bad_checkpoint_is_named_and_runs_no_code(library, damage, message, trained, capsys):
    damage(path := copy_of(trained[library]))
    assert ours(evaluate(TASK, path)) == 2
    assert message in capsys.readouterr().err.rpartition("gymvec-compat: ")[2]
    assert not Path("ran").exists()


@pytest.fixture
def _module_beside(monkeypatch):
    Path("beside.py").write_text(BESIDE)
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    sys.modules.pop("beside", None)


@pytest.mark.usefixtures("_module_beside")
def test_what_the_user_trusts_is_loaded(trained):
    path = copy_of(trained["rsl_rl"])
    edit("agent.yaml", "RNNModel", "beside:Mine")(path)
    torch.save(torch.load(path) | {"infos": Path("any object")}, path)
    argv = evaluate(TASK, path, more=("--trust", str(path)))
    assert ours(argv) == 2
    assert not Path("ran").exists()
    assert ours([*argv, "--trust", "beside:Mine"]) == 0
    assert Path("ran").exists()


def test_rl_games_watches_no_folder_that_its_config_names(trained):
    path = copy_of(trained["rl_games"])
    player = "    player: {evaluation: true, dir_to_monitor: watched}\n    gamma:"
    edit("agent.yaml", "    gamma:", player)(path)
    assert ours(evaluate(TASK, path)) == 0
    assert not Path("watched").exists()


def test_runs_that_disagree_stop_until_the_user_chooses(trained, capsys):
    other = copy_of(trained["sb3"])
    edit("env.yaml", "-50.0", "25.0")(other)
    argv = evaluate(TASK, trained["skrl"], other)
    assert ours(argv) == 2
    assert "env.action_scale = 25.0 (in the other: -50.0)" in capsys.readouterr().err
    choices = {
        "--task-from=run": 25,
        "--task-from=stock": 100,
        "--override=env.action_scale=100": 100,
    }
    for choice, scale in choices.items():
        assert ours([*argv, choice]) == 0
        assert Scripted.cfg_in_use.action_scale == scale
    assert "env.action_scale = -50.0 (here: 25.0)" in capsys.readouterr().out


def test_a_run_from_another_machine_finds_its_stand_ins(trained, capsys):
    path = copy_of(trained["sb3"])
    root = os.environ["ISAACSIM_ASSET_ROOT"]
    edit("env.yaml", root, "/home/zoë/.cache/gymvec-compat/stand-ins/0123")(path)
    assert ours(evaluate(TASK, path)) == 0
    assert "zoë" not in capsys.readouterr().out


def test_sb3s_normaliser_goes_on_when_a_run_is_resumed(trained, capsys):
    def count(model):
        return pickle.loads(model.with_name("model_vecnormalize.pkl").read_bytes()).obs_rms.count

    path = copy_of(trained["sb3"]).absolute()
    more = ("sb3", TASK, "--checkpoint", str(path))
    assert count(train(ours, "on", *more, iterations=1)) == pytest.approx(2 * count(path))
    remove_normalizer(path)
    assert ours(arguments("train", *more)) == 2
    assert "--new-statistics" in capsys.readouterr().err
    anew = train(ours, "anew", *more, "--new-statistics", iterations=1)
    assert count(anew) == count(trained["sb3"])


def test_each_sb3_checkpoint_keeps_its_normaliser(monkeypatch):
    start = CheckpointCallback.__init__
    monkeypatch.setattr(
        CheckpointCallback, "__init__", lambda self, **kw: start(self, **kw | {"save_freq": 9})
    )
    run = train(ours, "run", "sb3", TASK, iterations=1).parent
    assert ours(evaluate(TASK, run / f"model_{9 * NUM_ENVS}_steps.zip")) == 0


@pytest.mark.parametrize("library", LIBRARIES)
def test_another_tasks_checkpoint_is_refused(library, trained, capsys):
    assert ours(evaluate(PENDULUM, trained[library], more=("--task-from", "stock"))) == 2
    assert f"It was trained on {TASK}" in capsys.readouterr().err.splitlines()[-1]


def test_a_recurrent_rsl_rl_policy_is_evaluated_apart_from_its_trainings_memory():
    class PaidItsActions(SameStepCounterEnv):
        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, action[:, 0].clone(), *rest

    def clocks(rows):
        groups = gym.spaces.Dict(policy=gym.spaces.Box(-9, 9, (1,)))
        return wrap(PaidItsActions(CounterTask(rows, observation_space=groups)))

    model = {"class_name": "RNNModel"}
    cfg = {
        "algorithm": {"class_name": "PPO", "num_mini_batches": 1},
        "actor": model | {"distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": dict(model),
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "num_steps_per_env": 8,
        "save_interval": 9,
    }
    runner = OnPolicyRunner(to_rsl_rl(clocks((3, 5))), cfg)
    runner.learn(1)
    policy = runner.get_inference_policy()
    memory = [each.clone() for each in policy.get_hidden_state()]
    report = gymvec_compat.evaluate(clocks((2, 3, 4)), policy, 6)
    torch.testing.assert_close(list(policy.get_hidden_state()), memory)

    policy.reset()
    rewards = [policy({"policy": torch.tensor([[n]])}).item() for n in (0.0, 1.0, 2.0, 3.0)]
    expected = [sum(rewards[:length]) for length in (2, 3, 4)] * 2
    assert [each.total_reward for each in report.episodes] == pytest.approx(expected, abs=1e-5)
