"""The last few observations of each row."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from gymvec_compat.arrays.final_obs import FinalObs
from gymvec_compat.arrays.rows import choose
from gymvec_compat.arrays.transfer import as_tensor
from gymvec_compat.arrays.trees import Tree, tree_map
from gymvec_compat.core.describe import Envs
from gymvec_compat.core.options import parse_count
from gymvec_compat.wrappers.observations import ObservationWrapper

_MOST_FRAMES = 100_000


class FrameStackObservation(ObservationWrapper):
    """Each array becomes ``(N, stack_size, ...)``, with the newest frame last.

    Args:
        env: The vector env.
        stack_size: How many frames to keep, up to 100,000.
        padding_type: What stands before an episode's first frame: ``"reset"`` repeats that
            frame, ``"zero"`` is the value nearest to zero in the space, or one row's observation.

    Example:
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> envs = wrappers.FrameStackObservation(wrap(testing.SameStepCounterEnv()), 3)
        >>> _ = envs.reset(), envs.step([0, 0, 0])
        >>> obs, *_, info = envs.step([0, 0, 0])
        >>> info["final_obs"][0].flatten(), obs[0].flatten()
        (tensor([0., 1., 2.]), tensor([0., 0., 0.]))
    """

    def __init__(self, env: Envs, stack_size: int, *, padding_type: Any = "reset") -> None:
        super().__init__(env)
        self.stack_size = parse_count("stack_size", stack_size, _MOST_FRAMES)
        self._padding = _parse_padding(env.single_observation_space, padding_type)
        self.set_observation_space(batch_space(env.single_observation_space, self.stack_size))
        self._needs_full_reset = "has seen no reset yet"

    def observation(self, obs: Tree) -> Tree:
        """Stacks that start with ``obs``. They may be views of it."""

        def repeat(frame: torch.Tensor) -> torch.Tensor:
            return frame.unsqueeze(1).expand(-1, self.stack_size, *frame.shape[1:])

        def pad(frame: torch.Tensor, padding: torch.Tensor) -> torch.Tensor:
            before = padding.expand(len(frame), self.stack_size - 1, *padding.shape)
            return torch.cat([before, frame.unsqueeze(1)], dim=1)

        if self._padding is None:
            return tree_map(repeat, obs)
        self._padding = tree_map(lambda frame, padding: padding.to(frame), obs, self._padding)
        return tree_map(pad, obs, self._padding)

    def _observe_reset(self, obs: Tree, rows: torch.Tensor | None) -> Tree:
        stacks = self.observation(obs)
        return stacks if rows is not None else tree_map(torch.Tensor.contiguous, stacks)

    def _observe_step(
        self, obs: Tree, final: FinalObs | None, restarted: torch.Tensor | None
    ) -> tuple[Tree, Tree]:
        def push(stack: torch.Tensor, frame: torch.Tensor) -> torch.Tensor:
            return torch.cat([stack[:, 1:], frame.unsqueeze(1)], dim=1)

        frames = obs if final is None else choose(final.mask, final.batch, obs)
        stacks = tree_map(push, self._shown, frames)
        if restarted is None:
            return stacks, None
        return choose(restarted, self.observation(obs), stacks), stacks


def _parse_padding(space: Any, padding: Any) -> Tree:
    if isinstance(padding, str):
        if padding.lower() == "reset":
            return None
        if padding.lower() == "zero":
            return _padding_frame(space, None)
    else:
        try:
            return _padding_frame(space, padding)
        except (IndexError, KeyError, TypeError, ValueError):
            pass
    raise ValueError(
        f"padding_type={padding!r} is not known. Pass 'reset', 'zero', or one row's observation "
        f"from {space}."
    )


def _padding_frame(space: Any, given: Any) -> Tree:
    """``given`` as tensors, checked to be in ``space``. ``None`` stands for zero."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        parts = {k: _padding_frame(sub, None if given is None else given[k]) for k, sub in children}
        return parts if isinstance(space, spaces.Dict) else tuple(parts.values())
    if given is None:
        given = getattr(space, "start", np.zeros(space.shape, space.dtype))
        given = np.clip(given, space.low, space.high) if isinstance(space, spaces.Box) else given
    frame = np.array(given.tolist() if torch.is_tensor(given) else given, dtype=space.dtype)
    if frame not in space:
        raise ValueError(frame)
    return as_tensor(frame)
