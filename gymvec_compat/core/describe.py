"""What an env is and what it can do. All other code asks here, and unwraps nothing itself."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeAlias

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import vector

from gymvec_compat.core.env import ConvertedEnv
from gymvec_compat.core.layers import OwnLayer, layers_of
from gymvec_compat.core.options import NO_MASKED_RESETS, parse_mode
from gymvec_compat.core.simulator import Simulator
from gymvec_compat.errors import UnsupportedError

Envs: TypeAlias = VectorEnv[Any, Any, Any]

#: These clear the state of every row on a masked reset, or reject the mask.
_MASK_BLIND = (vector.RecordEpisodeStatistics, vector.NormalizeObservation, vector.NormalizeReward)
#: What ``gym.make`` adds, and a batched env can do without.
_HARMLESS = (gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)


@dataclass(frozen=True)
class Description:
    """Of a vector env with its wrappers, or of a simulator's own with those of ``gym.make``."""

    #: The env and all that it wraps, from the outside in.
    layers: tuple[Any, ...]
    #: The env's ``unwrapped``.
    base: Any
    #: The mode that it declares, if any.
    mode: AutoresetMode | None
    #: The base, if this package made it, and its adapter.
    converted: ConvertedEnv | None
    simulator: Simulator | None
    #: The env beneath all wrappers and conversions.
    source: Any
    #: The one group of the simulator's observation that the conversion returns.
    obs_group: str | None
    #: The approximations that have applied so far.
    approximations: frozenset[str]

    @property
    def is_all_ours(self) -> bool:
        """Only this package's layers say truly what arrays they give."""
        return all(isinstance(layer, OwnLayer) for layer in self.layers)

    @property
    def is_vector_env(self) -> bool:
        """Whether it speaks Gymnasium's vector API, and not only derives from its class."""
        return isinstance(self.layers[0], VectorEnv) and not has_isaac_methods(self.layers[0])

    @property
    def is_simulator(self) -> bool:
        """Whether it is a conversion of a batched simulator, and not of another vector env."""
        return self.converted is not None and not describe(self.source).is_vector_env

    @property
    def is_made_of_single_envs(self) -> bool:
        """Then each row has a generator of its own, which a list of seeds reaches."""
        return isinstance(self.source, SyncVectorEnv | AsyncVectorEnv)

    @property
    def knows_reset_mask(self) -> bool:
        """Whether the base is of a class that reads ``options["reset_mask"]``."""
        return self.converted is not None or self.is_made_of_single_envs

    @property
    def lists_info(self) -> bool:
        return any(map(_lists_info, self.layers))

    @property
    def with_dict_info(self) -> Any:
        """The env without the ``DictInfoToList`` layers at its top."""
        return next(layer for layer in self.layers if not _lists_info(layer))

    def find(self, name: str, default: Any = None) -> Any:
        """The attribute ``name`` of the outermost layer that has it."""
        return next((getattr(each, name) for each in self.layers if hasattr(each, name)), default)

    def evaluating(self) -> AbstractContextManager[bool]:
        """Within this, evaluate on the env. Says whether that interrupts a run of the caller's."""
        return nullcontext(False) if self.converted is None else self.converted._evaluating()

    def native_mode(
        self, given: AutoresetMode | None = None, default: AutoresetMode | None = None
    ) -> AutoresetMode:
        """What the env does by itself when a row ends. ``given`` is the user's ``native_mode``."""
        if self.mode is not None and given not in (None, self.mode):
            raise ValueError(
                f"native_mode={given} contradicts the env, which declares {self.mode}. "
                "Leave native_mode out, or correct the env's metadata['autoreset_mode']."
            )
        if (mode := self.mode or given or default) is None:
            raise UnsupportedError(
                f"{type(self.layers[0]).__name__} has no metadata['autoreset_mode'], so what it "
                "does when a row ends is unknown. Pass native_mode='SameStep', 'NextStep' or "
                "'Disabled'."
            )
        return mode

    def why_no_masked_reset(self, mode: AutoresetMode, is_vouched_for: bool = False) -> str | None:
        """Why this vector env cannot reset some rows alone, with the remedy; ``None`` if it can.

        A simulator may learn of a reason as it runs, so ask each time.

        Args:
            mode: The env's own.
            is_vouched_for: The user has passed ``native_reset="mask"``.
        """
        exact = f"autoreset_mode={mode.value!r} is exact without max_episode_steps or masked resets"
        exact += "" if mode is AutoresetMode.SAME_STEP else ", but serves no trainer adapter"
        blind = next((each for each in self.layers if isinstance(each, _MASK_BLIND)), None)
        if blind is not None and not is_vouched_for:
            return (
                f"Gymnasium's {type(blind).__name__} does not keep the other rows' state when some "
                f"rows are reset. Convert the env beneath it, and pass it in wrappers=; {exact}."
            )
        if self.converted is not None and not self.converted.masked_resets:
            return NO_MASKED_RESETS
        if self.simulator is not None:
            return self.simulator.why_no_masked_reset() if self.simulator.num_envs > 1 else None
        if type(self.base).__module__.startswith("gymnasium.envs."):
            return (
                f"{self.base} resets all its rows whatever the mask, even with "
                "native_reset='mask'. Make it of single envs, with gymnasium.make_vec(id, "
                f"num_envs, vectorization_mode='sync'); {exact}."
            )
        if is_vouched_for or self.knows_reset_mask or mode is AutoresetMode.DISABLED:
            return None
        return (
            f"{self.base} is not known to reset some rows alone. If it honours "
            f"options['reset_mask'], pass native_reset='mask'. If its rows exist as single envs, "
            f"put those in a gymnasium.vector.SyncVectorEnv; {exact}."
        )

    def refuse_stale_autoresets(self) -> None:
        source = self.source
        is_unshared = isinstance(source, AsyncVectorEnv) and not source.shared_memory
        if is_unshared and describe(source).mode is AutoresetMode.NEXT_STEP:
            raise UnsupportedError(
                "With shared_memory=False, AsyncVectorEnv's pending autoresets survive a reset. "
                "Make it with shared_memory=True, or with another autoreset_mode."
            )

    def bare(self, allows_foreign_wrappers: bool = False) -> tuple[Any, int | None]:
        """A simulator's env without the layers of ``gym.make``, and the limit of any ``TimeLimit``.

        That wrapper counts for the batch as a whole. Any other would be bypassed, and is refused.
        """
        limits = []
        for env in self.layers:
            if type(env) is gym.wrappers.TimeLimit:
                limits.append(env._max_episode_steps)
            elif type(env) not in _HARMLESS:
                break
        is_single = isinstance(env, gym.Wrapper)
        if is_single or (env is not self.base and not allows_foreign_wrappers):
            kind = "a single-env wrapper that" if is_single else "which"
            raise UnsupportedError(
                f"The env is inside {type(env).__name__}, {kind} final observations and masked "
                "resets would bypass. Convert env.unwrapped, and pass a vector wrapper in "
                "wrappers=."
            )
        return env, min(limits, default=None)


def describe(env: Any) -> Description:
    layers = layers_of(env)
    base = getattr(env, "unwrapped", env)
    mode = _declared_mode(env, base)
    if not isinstance(base, ConvertedEnv):
        return Description(tuple(layers), base, mode, None, None, base, None, frozenset())
    source = base.native.unwrapped if isinstance(base.native, VectorEnv) else base.native
    conversion = (base._simulator, source, base._outputs.group, base._approximations.used)
    return Description(tuple(layers), base, mode, base, *conversion)


def has_isaac_methods(env: Any) -> bool:
    return hasattr(env, "_reset_idx") and hasattr(env, "_get_observations")


def _lists_info(layer: Any) -> bool:
    return isinstance(layer, vector.DictInfoToList) or (
        isinstance(layer, OwnLayer) and layer.lists_info
    )


def _declared_mode(env: Any, base: Any) -> AutoresetMode | None:
    metadata = getattr(env, "metadata", None) or {}
    mode = metadata.get("autoreset_mode")
    # Gymnasium 1.2 writes the mode into a dict that all vector envs of one task share, so the
    # attribute is the better witness, unless a wrapper has metadata of its own.
    if not metadata or metadata is getattr(base, "metadata", None):
        mode = getattr(base, "autoreset_mode", mode)
    return None if mode is None else parse_mode("The env's autoreset_mode", mode)
