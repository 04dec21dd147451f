"""What is changed in a stock task, so that a dozen steps hold everything that a long run does."""

import torch

#: The age at which an episode times out.
LIMIT = 6
#: The age at which odd rows are terminated. The task's own terminations stay on beside it.
FALL = 5
#: Every row ends twice in this many steps, and is reset after it in every mode.
STEPS = 12


def first_ages(rows):
    """Rows end together, on consecutive steps and apart, but never all at once."""
    return torch.tensor([4, 3, 2, 0]).repeat(rows)[:rows]


def has_fallen(env):
    """Like a real fall, this still holds on the step after, unless the row is reset."""
    return (env.episode_length_buf >= FALL) & (torch.arange(env.num_envs) % 2 == 1)


def shorten(cfg, step_dt, commands, events):
    """Episodes last a few steps, and pushes and new commands come within them."""
    cfg.episode_length_s = (LIMIT - 0.5) * step_dt
    for command in commands:
        command.resampling_time_range = (1.5 * step_dt, 5.5 * step_dt)
    for event in events:
        if event.mode == "interval":
            event.interval_range_s = (1.5 * step_dt, 6 * step_dt)


def actions_at(env, episodes, ages):
    """A row's action depends on its episode and the step in it, so it is the same in every mode."""
    shape = (STEPS + 1, LIMIT + 2, env.num_envs, *env.single_action_space.shape)
    table = 2 * torch.rand(shape, generator=torch.Generator().manual_seed(0)) - 1
    return table[episodes, ages, torch.arange(env.num_envs)]
