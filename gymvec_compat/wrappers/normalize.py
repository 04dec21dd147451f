"""Observations and rewards scaled by running statistics."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.error import InvalidBound
from gymnasium.vector import AutoresetMode

from gymvec_compat.arrays.final_obs import FinalObs
from gymvec_compat.arrays.spaces import map_space
from gymvec_compat.arrays.transfer import Gatherer, as_tensor
from gymvec_compat.arrays.trees import Tree, named_leaves, tree_map
from gymvec_compat.core.describe import Envs
from gymvec_compat.state.hooks import outside_inference_mode
from gymvec_compat.wrappers.base import StepResult, Wrapper, leaf_spaces
from gymvec_compat.wrappers.observations import ObservationWrapper
from gymvec_compat.wrappers.running_mean_std import Moments, RunningMeanStd, Sample, pool

_VERSION = 1


class Normalizer(Wrapper):
    """The base of both normalisers: freezing, saving and pooling their statistics."""

    _counts_steps = True
    #: Set to ``False`` to freeze the statistics, as for an evaluation.
    update_running_mean: bool = True

    def __init__(self, env: Envs) -> None:
        super().__init__(env)
        self._gatherer = Gatherer()

    def state_dict(self) -> dict[str, Any]:
        """A copy of the statistics, as CPU tensors, for ``torch.save``."""
        statistics = {name: _saved_moments(each) for name, each in self._statistics().items()}
        return {"version": _VERSION, "statistics": statistics}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take over saved statistics, from any number of rows, device or array type."""
        self._prepare_load(state_dict)()

    @outside_inference_mode
    def _prepare_load(self, state_dict: Mapping[str, Any]) -> Callable[[], None]:
        """Check the state, and give the call that loads it."""
        own, name = self._statistics(), type(self).__name__
        remedy = f"Pass the state_dict() of a {name} on an env with the same spaces."
        if not isinstance(state_dict, Mapping) or "statistics" not in state_dict:
            got = list(state_dict) if isinstance(state_dict, Mapping) else type(state_dict).__name__
            raise ValueError(f"Got {got}, which is not a normaliser's state. {remedy}")
        check_version(state_dict, _VERSION)
        saved = state_dict["statistics"]
        if set(saved) != set(own):
            raise ValueError(f"The state is for {list(saved)}, not {list(own)}. {remedy}")
        loaded = {
            key: _read_moments(key, saved[key], each.moments, remedy) for key, each in own.items()
        }

        def load() -> None:
            for key, moments in loaded.items():
                own[key].moments = own[key].shared = moments

        return load

    @outside_inference_mode
    def pool_statistics(self, group: Any = None) -> None:
        """Share the statistics over ``torch.distributed`` ranks. Every rank must call it.

        It may be called again and again: each sample still counts once. Without a process group
        it does nothing, so one script serves one process or many.
        """
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            pool(list(self._statistics().values()), group, self._gatherer)

    def _statistics(self) -> dict[str, RunningMeanStd]:
        raise NotImplementedError

    def _learn_arrays(self, obs: Tree) -> None:
        super()._learn_arrays(obs)
        for each in self._statistics().values():
            each.is_numpy = self._is_numpy


class NormalizeObservation(Normalizer, ObservationWrapper):
    """Centres and scales every array of the observation, and returns float32.

    Each observation is counted once, final ones included, before it is normalised. NaNs and
    infinities pass through uncounted. A final observation that lies far out counts for less until
    such values recur, so a row that has blown up spoils no statistic.

    Args:
        env: The vector env.
        epsilon: Added to the variance.

    Example:
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> trained = wrappers.NormalizeObservation(wrap(testing.SameStepCounterEnv()))
        >>> _ = trained.reset(), trained.step([0, 0, 0])  # Three zeros, then three ones.
        >>> frozen = wrappers.NormalizeObservation(wrap(testing.SameStepCounterEnv()))
        >>> frozen.load_state_dict(trained.state_dict())
        >>> frozen.update_running_mean = False
        >>> frozen.reset()[0].flatten().round(decimals=2), round(frozen.obs_rms.count)
        (tensor([-1., -1., -1.]), 6)
    """

    def __init__(self, env: Envs, epsilon: float = 1e-8) -> None:
        super().__init__(env)
        self.epsilon = _check_epsilon(epsilon)
        space = env.single_observation_space
        #: ``mean``, ``var`` and ``count``; for a nested observation, a nest of them.
        self.obs_rms = tree_map(
            lambda leaf: RunningMeanStd(leaf.shape, self._is_numpy), leaf_spaces(space)
        )
        self.set_observation_space(
            map_space(lambda leaf: spaces.Box(-np.inf, np.inf, leaf.shape, np.float32), space)
        )

    def observation(self, obs: Any) -> Any:
        """A batch of tensors, normalised without being counted."""
        return self._normalize(obs)[0]

    def _observe_reset(self, obs: Tree, rows: torch.Tensor | None) -> Tree:
        self._count(Sample(obs, rows))
        return self.observation(obs)

    def _observe_step(
        self, obs: Tree, final: FinalObs | None, restarted: torch.Tensor | None
    ) -> tuple[Tree, Tree]:
        if final is None:
            # A filler row counts too: no other call shows that first observation.
            self._count(Sample(obs, finals=self._waiting.mask))
            return self.observation(obs), None
        self._count(Sample(obs), Sample(final.batch, final.mask, final.mask))
        new, new_final = self._normalize(obs, final.batch)
        return new, new_final

    def _count(self, *samples: Sample) -> None:
        """Each sample's batch is a whole observation."""

        def count(rms: RunningMeanStd, *leaves: torch.Tensor) -> None:
            pairs = zip(samples, leaves, strict=True)
            rms.update_with([sample._replace(batch=leaf) for sample, leaf in pairs])

        if self.update_running_mean:
            tree_map(count, self.obs_rms, *(sample.batch for sample in samples))

    def _normalize(self, *batches: Tree) -> list[Tree]:
        scalers = tree_map(self._scaler, batches[0], self.obs_rms)
        return [tree_map(lambda leaf, scale: scale(leaf), each, scalers) for each in batches]

    def _scaler(
        self, model: torch.Tensor, rms: RunningMeanStd
    ) -> Callable[[torch.Tensor], torch.Tensor]:
        fits_float32 = model.dtype == torch.float32 or model.element_size() <= 2
        dtype = torch.float32 if fits_float32 else torch.float64
        mean, var, _ = rms.on(model.device)
        mean, deviation = mean.to(dtype), (var + self.epsilon).sqrt_().to(dtype)
        return lambda batch: (batch.detach().to(dtype) - mean).div_(deviation).float()

    def _statistics(self) -> dict[str, RunningMeanStd]:
        return dict(sorted(named_leaves(self.obs_rms, "obs")))


class NormalizeReward(Normalizer):
    """Divides rewards by the standard deviation of each row's discounted sum of rewards.

    It gives the numbers of Gymnasium 1.4. As there, a row's sum is cleared when its episode ends in
    Same-Step, but runs on in Next-Step. Unlike there, a masked reset clears only its own rows.

    Args:
        env: The vector env.
        gamma: The discount of that sum.
        epsilon: Added to the variance.

    Example:
        >>> from gymvec_compat import testing, wrap, wrappers
        >>> envs = wrappers.NormalizeReward(wrap(testing.SameStepCounterEnv()), gamma=1.0)
        >>> _ = envs.reset(), envs.step([0, 0, 0])  # The sums are 1, and then 2.
        >>> envs.step([0, 0, 0])[1].round(decimals=2)
        tensor([2., 2., 2.])
    """

    _uses_info = False

    def __init__(self, env: Envs, gamma: float = 0.99, epsilon: float = 1e-8) -> None:
        super().__init__(env)
        if not 0 <= gamma <= 1:
            raise InvalidBound(f"gamma={gamma!r} is not a discount. Pass one from 0 to 1.")
        self.gamma, self.epsilon = gamma, _check_epsilon(epsilon)
        #: ``mean``, ``var`` and ``count`` of the discounted sums.
        self.return_rms = RunningMeanStd((), self._is_numpy)
        self._sums = torch.zeros(self.num_envs, dtype=torch.float64)

    @property
    def accumulated_reward(self) -> Any:
        """A copy of each row's discounted sum."""
        return self._sums.numpy().copy() if self._is_numpy else self._sums.clone()

    def _process_reset(self, obs: Tree, info: Any, rows: torch.Tensor | None) -> tuple[Any, Any]:
        sums = self._sums.to(self._device)
        self._sums = torch.zeros_like(sums) if rows is None else sums.masked_fill(rows, 0)
        return obs, info

    def after_step(self, step: StepResult) -> torch.Tensor:
        reward = step.reward.detach()
        before = self._sums.to(reward.device)
        sums = (before * self.gamma).masked_fill_(step.terminated, 0).add_(reward)
        if self.update_running_mean:
            self.return_rms.update(sums, None if step.filler is None else ~step.filler)
        if step.filler is not None:
            # As in Gymnasium, the sum runs on into the next episode in this mode.
            sums = torch.where(step.filler, before, sums)
        elif self.autoreset_mode is AutoresetMode.SAME_STEP:
            sums.masked_fill_(step.ended, 0)
        self._sums = sums.nan_to_num_(0.0, 0.0, 0.0)  # Or a diverged row would never count again.
        scaled = reward.double() / (self.return_rms.on(reward.device).var + self.epsilon).sqrt()
        return scaled.to(reward.dtype if reward.is_floating_point() else torch.float32)

    def _statistics(self) -> dict[str, RunningMeanStd]:
        return {"return": self.return_rms}


def check_version(state: Mapping[str, Any], expected: int) -> None:
    if state.get("version") != expected:
        raise ValueError(
            f"The state has format version {state.get('version')!r}, but version {expected} is "
            "expected. Upgrade gymvec-compat to the release that saved it."
        )


def _check_epsilon(epsilon: float) -> float:
    if not epsilon > 0:
        raise InvalidBound(f"epsilon={epsilon!r} is not above 0. Pass one such as 1e-8.")
    return epsilon


def _saved_moments(rms: RunningMeanStd) -> dict[str, torch.Tensor]:
    """``counts`` is there only if some elements have been finite less often than ``count``."""
    mean, var, counts = (part.cpu().clone() for part in rms.moments)
    saved = {"mean": mean, "var": var, "count": torch.tensor(rms.count, dtype=torch.float64)}
    return saved if (counts == saved["count"]).all() else saved | {"counts": counts}


def _read_moments(name: str, saved: Any, own: Moments, remedy: str) -> Moments:
    def read(key: str, shape: tuple[int, ...]) -> torch.Tensor:
        new = as_tensor(saved[key]) if key in saved else None
        if new is None or new.shape != shape:
            got = "is missing" if new is None else f"has shape {tuple(new.shape)}"
            raise ValueError(
                f"The state's {key} of {name} {got}, but shape {shape} is expected. {remedy}"
            )
        return new.detach().expand_as(own.mean).to(own.mean, copy=True)

    shape = tuple(own.mean.shape)
    mean, var = read("mean", shape), read("var", shape)
    return Moments(mean, var, read("counts", shape) if "counts" in saved else read("count", ()))
