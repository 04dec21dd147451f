"""On a deterministic task, Isaac Lab logs and records the same episodes in every mode."""

from contextlib import closing

import pytest
import torch
from isaaclab.envs.mdp.recorders.recorders_cfg import ActionStateRecorderManagerCfg
from isaaclab.managers import DatasetExportMode

import gymvec_compat
from tests.helpers import DISABLED, MODES, as_numpy, assert_same
from tests_real.isaaclab import features, replay
from tests_real.isaaclab.features import DIRECT, MANAGER, Case, both, warm_up

EPISODES = 3


def same_start(cfg):
    for term in (cfg.events.reset_cart_position, cfg.events.reset_pole_position):
        term.params.update(position_range=(0.2, 0.2), velocity_range=(0.0, 0.0))


def same_direct_start(cfg):
    cfg.initial_cart_position_range = cfg.initial_pole_angle_range = (0.2, 0.2)
    cfg.initial_cart_velocity_range = cfg.initial_pole_velocity_range = (0.0, 0.0)


def recorder(cfg):
    cfg.recorders = ActionStateRecorderManagerCfg(dataset_export_mode=DatasetExportMode.EXPORT_NONE)


CASES = {
    "direct": Case(DIRECT, same_direct_start, cls=features.UserTask),
    "recorder alone": Case(MANAGER, both(same_start, recorder)),
    "curriculum alone": Case(MANAGER, both(same_start, features.curriculum)),
    "managers": Case(
        MANAGER,
        both(
            same_start,
            recorder,
            features.term_history,
            features.command(),
            features.pushes(every=2),
            features.curriculum,
        ),
    ),
}


def first_episodes(env, mode):
    """What is logged and recorded at each reset of row 0, the only row that ever ends."""
    logs, frames = [], []
    envs = env if mode is None else gymvec_compat.wrap(env, autoreset_mode=mode)
    envs.reset(seed=0)
    env.episode_length_buf[1:] = -1000
    if hasattr(env, "recorder_manager"):
        manager = env.recorder_manager
        export = manager.export_episodes

        def keep_and_export(env_ids):
            frames.extend(as_numpy(manager.get_episode(row).data) for row in env_ids)
            export(env_ids)

        manager.export_episodes = keep_and_export
    while len(logs) < EPISODES:
        actions = torch.sin(env.episode_length_buf[:, None].float())
        *_, truncated, info = envs.step(actions)
        if mode is DISABLED:
            info = envs.reset(options={"reset_mask": truncated})[1]
        if truncated.any() if mode is None else "log" in info:
            logs.append(as_numpy(info["log"]))
    return logs, frames


@pytest.mark.parametrize("name", CASES)
def test_logs_and_recorded_frames_are_the_bare_envs_in_every_mode(name):
    warm_up(CASES[name])
    with closing(CASES[name].bare(num_envs=2)) as env:
        logs, frames = replay.forked(first_episodes, env, None)
        for mode in MODES:
            # The solver starts from its last solution, which a filler step changes.
            assert_same(replay.forked(first_episodes, env, mode), (logs, frames), mode.value, 1e-6)
    if name == "managers":
        assert [len(episode["actions"]) for episode in frames] == [6] * EPISODES
        assert {"Curriculum/level", "Metrics/target/updates", "Episode_Reward/target"} < logs[
            0
        ].keys()
