"""Terms that suit both mjlab's and UniLab's managers."""

import torch

from tests_real.simulators.tasks import Trail


def trail_of(position):
    class TrailTerm:
        def __init__(self, cfg, env):
            self.trail = Trail(env.num_envs)

        def __call__(self, env):
            return self.trail.push(position(env))

        def reset(self, env_ids):
            self.trail.clear(env_ids)

    return TrailTerm


def curriculum_of(position):
    """A curriculum term. Each call notes its rows, their episode lengths and where they are."""

    def note(env, env_ids):
        ended = (env_ids, env.episode_length_buf[env_ids], position(env)[env_ids, 0])
        notes(env).extend(zip(*(each.tolist() for each in ended), strict=True))
        return torch.tensor(0.0)

    return note


def recorder_of(base, position):
    class Recorder(base):
        def record_pre_reset(self, env_ids):
            ended = (env_ids, self._env.episode_length_buf[env_ids])
            ended = (*ended, position(self._env)[env_ids, 0])
            notes(self._env, "recorder").extend(zip(*(e.tolist() for e in ended), strict=True))

    return Recorder


def notes(env, by="curriculum"):
    """Kept on the config, where no snapshot reaches."""
    return vars(env.cfg).setdefault(f"notes_of_{by}", [])
