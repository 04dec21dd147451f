"""``evaluate --checkpoint`` rebuilds a run's task. The oracle is the run's own command line."""

from pathlib import Path
from unittest.mock import Mock

import pytest
from isaaclab.envs import DirectRLEnv, ManagerBasedRLEnv
from isaaclab.utils.io import dump_yaml
from isaaclab_tasks.utils import parse_env_cfg

from gymvec_compat.workflows.checkpoints.files import read_run
from gymvec_compat.workflows.checkpoints.own_task import OwnTask
from tests_real.workflows.commands import CARTPOLE, ours, stock, train

GO2, CAMERA = "Isaac-Velocity-Flat-UnitreeGo2", "Isaac-Cartpole-Camera-Direct"


@pytest.fixture
def stepped(monkeypatch):
    """The config of each env, as it stood at the env's latest step."""
    configs = {}
    for kind in (DirectRLEnv, ManagerBasedRLEnv):

        def step(env, action, step=kind.step):
            configs[env] = env.cfg.to_dict()
            return step(env, action)

        monkeypatch.setattr(kind, "step", step)
    return configs


@pytest.mark.parametrize(
    ("task", "changes", "shown"),
    [
        (CARTPOLE, ["env.actions.joint_effort.scale=-100.0"], ["scale = -100.0 (stock: 100.0)"]),
        (
            GO2,
            [
                "env.events.push_robot=null",
                "env.observations.policy.history_length=2",
                "env.actions.joint_pos.clip={'.*':(-1.0,1.0)}",
                "env.commands.base_velocity.ranges.lin_vel_x=[0.5,0.6]",
            ],
            ["push_robot = None", "history_length = 2", "clip = {'.*': (-1.0, 1.0)}", "[0.5, 0.6]"],
        ),
        # Its constructor multiplies the config's observation_space by frame_stack.
        (
            CAMERA,
            ["presets=depth", "env.frame_stack=3"],
            ["env and 1 more: the preset depth", "frame_stack = 3"],
        ),
    ],
)
def test_the_env_is_that_of_training(task, changes, shown, stepped, capsys):
    more = ("--num_envs", "2", "agent.num_steps_per_env=4")
    checkpoint = train(stock, "run", "rsl_rl", task, *changes, *more, iterations=1)
    capsys.readouterr()
    sizes = ["--episodes", "3", "--max-steps", "2", "--device", "cpu"]
    assert ours(["evaluate", task, "--checkpoint", str(checkpoint), *sizes]) == 0

    trained, evaluated = stepped.values()
    for cfg in (trained, evaluated):
        cfg["seed"] = cfg["log_dir"] = cfg["scene"]["num_envs"] = None
        cfg["scene"].get("terrain", {}).pop("num_envs", None)
    assert evaluated == trained
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("  env")]
    assert len(lines) == len(shown)
    assert all(text in line for text, line in zip(shown, lines, strict=True))


@pytest.mark.parametrize(
    ("task", "of_the_run", "of_the_user"),
    [
        (GO2, ["physics=isaacsim_physx"], []),
        (GO2, ["physics=isaacsim_physx"], ["physics=newton_mjwarp"]),
        (GO2, ["physics=newton_mjwarp"], ["physics=ovphysx"]),
        ("IsaacContrib-Multitask-Manipulation", [], []),  # Its config holds tensors.
    ],
)
def test_the_runs_engine_holds_until_the_user_names_another(task, of_the_run, of_the_user):
    dump_yaml("run/params/env.yaml", parse_env_cfg(task, overrides=of_the_run))
    own = OwnTask([read_run(Path("run/model.zip"), "sb3")], None, of_the_user, (), False)
    own.check_id(task, has_config=True)
    cfg = own.configure(lambda: parse_env_cfg(task, overrides=of_the_user), has_presets=True)
    envs = own.build(lambda cfg: Mock(cfg=cfg), cfg)
    expected = parse_env_cfg(task, overrides=of_the_user or of_the_run)
    assert repr(envs.cfg.to_dict()) == repr(expected.to_dict())
