"""Wrappers that change observations, and their base."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat.arrays.final_obs import (
    FinalObs,
    format_final_obs,
    is_object_array,
    read_final_obs,
)
from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import choose
from gymvec_compat.arrays.spaces import Space, check_array_space, layout_mismatch
from gymvec_compat.arrays.transfer import as_tensors, from_numpy, to_numpy
from gymvec_compat.arrays.trees import Tree, copy_tree, holds_tensors, tree_leaves, tree_map
from gymvec_compat.core.describe import Envs
from gymvec_compat.core.options import suggestion
from gymvec_compat.wrappers.base import (
    StepResult,
    Wrapper,
    check_function,
    declared_space,
    leaf_spaces,
)


class ObservationWrapper(Wrapper):
    """A :class:`Wrapper` that changes observations, and ``info["final_obs"]`` with them.

    Override :meth:`observation`, and call :meth:`set_observation_space` if the space changes.

    Example:
        >>> import torch
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> class AddEpisodeNumber(wrappers.ObservationWrapper):
        ...     episodes = 0
        ...     def start_episodes(self, rows):
        ...         self.episodes = self.episodes + rows
        ...     def observation(self, obs):
        ...         return obs + 10 * self.episodes[:, None]
        >>> envs = AddEpisodeNumber(wrap(testing.SameStepCounterEnv()))
        >>> _ = envs.reset(), envs.step([0, 0, 0])
        >>> obs, *_, info = envs.step([0, 0, 0])
        >>> info["final_obs"][0], obs[0]
        (tensor([12.]), tensor([20.]))
    """

    #: Whether a row always gives the same result. If not, a copy of the last batch is kept, so
    #: that a masked reset shows the other rows exactly as they were.
    _is_pure: ClassVar[bool] = False

    def __init__(self, env: Envs) -> None:
        super().__init__(env)
        check_array_space(env.single_observation_space)
        self._shown: Tree = None
        #: Whether this call's observation came as tensors, and whether it is to leave as tensors.
        self._takes_tensors = self._gives_tensors = False

    def observation(self, obs: Any) -> Any:
        """Map a batch of tensors to another. Treat each row on its own, and change no state.

        Where Same-Step resets rows it is called twice: with their final observations before
        :meth:`start_episodes`, and with their first ones after it.
        """
        raise NotImplementedError(f"{type(self).__name__} must override observation().")

    def _observe_reset(self, obs: Tree, rows: torch.Tensor | None) -> Tree:
        """The batch after a reset of ``rows``, or of all. Only those rows are read."""
        return self._copy_result(self.observation(obs))

    def _observe_step(
        self, obs: Tree, final: FinalObs | None, restarted: torch.Tensor | None
    ) -> tuple[Tree, Tree]:
        """The new observation and final observation. Of the second, only ended rows are read."""
        new_final = final and self._copy_result(self.observation(final.batch))
        if restarted is not None:
            self.start_episodes(restarted)
        return self._copy_result(self.observation(obs)), new_final

    def _process_step(self, step: StepResult) -> StepResult:
        step = self._run_after_step(step)
        obs = self._take(step.obs)
        final = read_final_obs(step.info, obs)
        new, new_final = self._observe_step(obs, final, self._restarted_rows(step))
        final = final and FinalObs(new_final, final.mask)
        return replace(step, obs=self._show(new, final, step.info))

    def _process_reset(self, obs: Tree, info: Any, rows: torch.Tensor | None) -> tuple[Any, Any]:
        super()._process_reset(obs, info, rows)
        tensors = self._take(obs)
        final = read_final_obs(info, tensors)
        new = self._observe_reset(tensors, rows)
        if rows is not None and self._shown is not None:
            new = choose(rows, new, self._shown)
            final = final and FinalObs(self._shown, final.mask)
        elif final is not None:
            final = FinalObs(self.observation(final.batch), final.mask)
        return self._show(new, final, info), info

    def _copy_result(self, result: Tree) -> Tree:
        """A copy, as a subclass may return its state, or a buffer that it reuses."""
        return result if self._is_pure else copy_tree(result)

    def _take(self, obs: Tree) -> Tree:
        self._takes_tensors = self._gives_tensors = holds_tensors(obs)
        return as_tensors(obs)

    def _show(self, new: Tree, final: FinalObs | None, info: Info) -> Tree:
        if final is not None:
            dense = not is_object_array(info["final_obs"])
            if dense and not self._is_pure:
                final = FinalObs(choose(final.mask, final.batch, new), final.mask)
            info["final_obs"] = format_final_obs(final, self._gives_tensors, dense)
        if not self._is_pure:
            self._shown = copy_tree(new)
        return new if self._gives_tensors else tree_map(to_numpy, new)


class TransformObservation(ObservationWrapper):
    """Applies ``func`` to each batch of observations, and to ``final_obs`` as a full batch.

    Args:
        env: The vector env.
        func: Takes a batch in the env's array type. It must treat each row on its own. Where
            rows end in Same-Step, it is called a second time, with their final observations.
        observation_space: The batched space of its results, if that differs from the env's.
        single_observation_space: The same for one row. Either of the two is enough.

    Example:
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> envs = wrappers.TransformObservation(wrap(testing.SameStepCounterEnv()), lambda o: -o)
        >>> _ = envs.reset(), envs.step([0, 0, 0])
        >>> envs.step([0, 0, 0])[4]["final_obs"][0]
        tensor([-2.])
    """

    def __init__(
        self,
        env: Envs,
        func: Callable[[Any], Any],
        observation_space: Space | None = None,
        single_observation_space: Space | None = None,
    ) -> None:
        super().__init__(env)
        check_function(func)
        self.func = func
        single = declared_space(
            "observation", observation_space, single_observation_space, self.num_envs
        )
        if single is not None:
            self.set_observation_space(single)

    def observation(self, obs: Tree) -> Tree:
        result = self.func(obs if self._takes_tensors else tree_map(to_numpy, obs))
        self._gives_tensors = holds_tensors(result)
        # The function may return a buffer that its next call overwrites.
        return copy_tree(as_tensors(result))

    def _observe_step(
        self, obs: Tree, final: FinalObs | None, restarted: torch.Tensor | None
    ) -> tuple[Tree, Tree]:
        # In this order, a random function draws for the observation first.
        return self.observation(obs), final and self.observation(final.batch)

    def _observe_reset(self, obs: Tree, rows: torch.Tensor | None) -> Tree:
        result = self.observation(obs)
        if mismatch := layout_mismatch(self.single_observation_space, result, self.num_envs):
            raise ValueError(
                f"TransformObservation's results are not in its space: {mismatch}. Pass "
                "single_observation_space=."
            )
        return result


class FlattenObservation(ObservationWrapper):
    """Flattens each row as ``gymnasium.spaces.flatten`` does, with discrete parts one-hot.

    Example:
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> from gymnasium.spaces import Box, Dict, Discrete
        >>> task = testing.CounterTask(observation_space=Dict(a=Discrete(3), b=Box(0, 9)))
        >>> envs = wrappers.FlattenObservation(wrap(testing.SameStepCounterEnv(task)))
        >>> envs.reset()[0][0]
        tensor([1., 0., 0., 0.], dtype=torch.float64)
    """

    _is_pure = True

    def __init__(self, env: Envs) -> None:
        super().__init__(env)
        flat = spaces.flatten_space(env.single_observation_space)
        self.set_observation_space(flat)
        self._dtype = from_numpy(np.zeros((), flat.dtype)).dtype
        discrete = spaces.Discrete, spaces.MultiDiscrete
        self._encoders = tree_map(
            lambda leaf: _OneHot(leaf) if isinstance(leaf, discrete) else None,
            leaf_spaces(env.single_observation_space),
        )

    def observation(self, obs: Tree) -> Tree:
        def flatten(one_hot: _OneHot | None, batch: torch.Tensor) -> torch.Tensor:
            rows = batch.reshape(len(batch), -1)
            return (rows if one_hot is None else one_hot(rows)).to(self._dtype)

        parts = list(tree_leaves(tree_map(flatten, self._encoders, obs)))
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


class _OneHot:
    def __init__(self, space: Any) -> None:
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        sizes, starts = sizes.astype(np.int64), np.ravel(space.start).astype(np.int64)
        self._width = int(sizes.sum())
        self._offsets = from_numpy(sizes.cumsum() - sizes - starts)

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        self._offsets = self._offsets.to(rows.device)
        hot = rows.new_zeros(len(rows), self._width, dtype=torch.uint8)
        return hot.scatter_(1, rows.long() + self._offsets, 1)


class FilterObservation(Wrapper):
    """Keeps the keys of a Dict, or the indices of a Tuple, that ``filter_keys`` names.

    Example:
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> from gymnasium.spaces import Box, Dict, Discrete
        >>> task = testing.CounterTask(observation_space=Dict(a=Discrete(3), b=Box(0, 9)))
        >>> envs = wrappers.FilterObservation(wrap(testing.SameStepCounterEnv(task)), ["a"])
        >>> envs.reset()[0]
        {'a': tensor([0, 0, 0])}
    """

    def __init__(self, env: Envs, filter_keys: Sequence[str | int]) -> None:
        super().__init__(env)
        space: Any = env.single_observation_space
        self.filter_keys = _check_keys(space, filter_keys)
        self._is_dict = isinstance(space, spaces.Dict)
        kept = self._filter(space)
        if not self._is_dict:
            self.set_observation_space(spaces.Tuple(kept))
        elif getattr(space, "sort_keys", True):
            self.set_observation_space(spaces.Dict(kept))
        else:
            self.set_observation_space(spaces.Dict(kept, sort_keys=False))

    # It is no ObservationWrapper, as it also serves spaces that hold text.

    def _process_step(self, step: StepResult) -> StepResult:
        self._filter_final_obs(step.info)
        return replace(step, obs=self._filter(step.obs))

    def _process_reset(self, obs: Tree, info: Any, rows: torch.Tensor | None) -> tuple[Any, Any]:
        self._filter_final_obs(info)
        return self._filter(obs), info

    def _filter_final_obs(self, info: Info) -> None:
        if is_object_array(info.get("final_obs")):
            final_obs = info["final_obs"] = info["final_obs"].copy()
            mask = info["_final_obs"]
            for row in np.flatnonzero(mask.cpu() if torch.is_tensor(mask) else mask):
                final_obs[row] = self._filter(final_obs[row])
        elif "final_obs" in info:
            info["final_obs"] = self._filter(info["final_obs"])

    def _filter(self, whole: Any) -> Any:
        kept = {key: whole[key] for key in self.filter_keys}
        return kept if self._is_dict else tuple(kept.values())


def _check_keys(space: Any, keys: Any) -> list[Any]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        raise ValueError(
            f"FilterObservation needs a Dict or Tuple observation, not {space}. Leave it out."
        )
    known = list(space.keys() if isinstance(space, spaces.Dict) else range(len(space)))
    if isinstance(keys, str) or not isinstance(keys, Sequence):
        raise TypeError(f"filter_keys={keys!r} is not a list. Pass one such as {known[:1]}.")
    allowed = known if isinstance(space, spaces.Dict) else range(-len(known), len(known))
    for key in keys:
        if key not in allowed:
            raise ValueError(
                f"filter_keys has {key!r}, but the observation has {known}."
                f"{suggestion(key, map(str, known))} Pass some of those."
            )
    if not keys or len(set(keys)) < len(keys):
        raise ValueError(f"filter_keys={keys!r} must name one or more of {known}, each once.")
    return list(keys)
