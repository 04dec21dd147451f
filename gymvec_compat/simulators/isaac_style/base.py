"""What Same-Step and Disabled envs in Isaac Lab's style have in common."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from gymnasium.vector import AutoresetMode

from gymvec_compat.core.approximations import Approximations
from gymvec_compat.core.info import Info
from gymvec_compat.core.manual import ManualResetSimulator, Transition
from gymvec_compat.core.rows import Rows
from gymvec_compat.core.signatures import takes_keyword
from gymvec_compat.core.simulator import Seed
from gymvec_compat.core.transfer import resolve_device
from gymvec_compat.core.trees import Tree, copy_tensor, tree_map
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.instrument.extras import ExtrasReader
from gymvec_compat.simulators.instrument.generators import seed_generators
from gymvec_compat.simulators.instrument.hooks import Hook, Hooks
from gymvec_compat.simulators.instrument.replay import ObservationReplay, PassOutput
from gymvec_compat.simulators.instrument.saved_rows import RowSaver
from gymvec_compat.simulators.instrument.snapshot import Snapshots
from gymvec_compat.simulators.instrument.state import StateScope
from gymvec_compat.simulators.isaac_style.spaces import single_spaces

_REMEDY = "A reset of some rows has to observe again, so _get_observations() must allow that."


def has_isaac_methods(env: Any) -> bool:
    return hasattr(env, "_reset_idx") and hasattr(env, "_get_observations")


class IsaacStyleSimulator(ManualResetSimulator):
    def __init__(self, env: Any) -> None:
        self.native = env
        self.num_envs = int(env.num_envs)
        self.device = resolve_device(env.device)
        self._snapshots = Snapshots(StateScope([env]), self.num_envs)
        self._save_rows = RowSaver(self._snapshots, self.device)
        self._replay = ObservationReplay(self._snapshots, self.device, _REMEDY)
        self._read_extras = ExtrasReader(self.device)
        self._native_observe: Callable[..., Tree] = getattr(env, "_get_observations", _no_pass)
        self._pass_hooks: list[Hook] = []
        if hasattr(env, "_get_observations"):
            self._pass_hooks.append((env, "_get_observations", self._observe))
        self._pass_output: PassOutput | None = None
        self._extras: Any = {}
        self._native_mode = self._snapshots.scope.creation_mode()

        with self._native_mode():
            sample = self._sample_observation()
        self.single_observation_space, self.single_action_space = single_spaces(env, sample)

    def prepare(self, mode: AutoresetMode, approximations: Approximations) -> None:
        if self._resets_by_index():
            self._replay.require()

    def check_reset(self, rows: Rows | None, seed: Seed, options: dict[str, Any]) -> None:
        by_index = rows is not None and self._resets_by_index()
        if options and (by_index or not self._reset_takes("options")):
            method = "_reset_idx" if by_index else "reset"
            raise ValueError(
                f"The reset options {list(options)} cannot be passed to "
                f"{type(self.native).__name__}.{method}(), which takes none. Leave them out."
            )

    def reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        assert not isinstance(seed, list)
        if seed is not None and not self._reset_takes("seed"):
            seed_generators(seed, self.device, self._snapshots.scope.find_all().generators)
        self._replay.forget()
        obs, extras = self._watched(lambda: self._call_reset(seed, options), self._pass_hooks)
        self._check_returns_pass(obs)
        return obs, self._read_extras(extras)

    def render(self) -> Any:
        return self.native.render() if hasattr(self.native, "render") else None

    def _resets_by_index(self) -> bool:
        """Whether rows are reset with ``_reset_idx``, and then observed by us."""
        return True

    def _step(self, actions: Tree, hooks: list[Hook]) -> Transition:
        self._replay.forget()
        result = self._watched(lambda: self.native.step(actions), hooks)
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise UnsupportedError(
                f"{type(self.native).__name__}.step() must return five values: observation, "
                "reward, terminated, truncated and info."
            )
        obs, reward, terminated, truncated, self._extras = result
        self._check_returns_pass(obs)
        return obs, reward, terminated, truncated, self._read_extras(self._extras)

    def _reset_by_index(self, rows: Rows) -> tuple[Tree, Info]:
        """The last pass must have been taken back."""

        def reset_and_observe() -> Tree:
            self._replay.verify_once(self._native_observe)
            self.native._reset_idx(rows.ids.clone())
            return self._observe()

        obs = self._watched(reset_and_observe, [])
        return obs, self._read_extras(getattr(self.native, "extras", self._extras))

    def _observe(self, *args: Any, **kwargs: Any) -> Tree:
        if args or kwargs:
            return self._native_observe(*args, **kwargs)
        self._replay.begin_pass()
        obs = self._native_observe()
        self._pass_output = PassOutput(obs)
        return obs

    def _check_returns_pass(self, obs: Tree) -> None:
        output = self._pass_output
        if output is not None and self._resets_by_index() and not output.is_returned_in(obs):
            raise UnsupportedError(
                f"{type(self.native).__name__} changes the observation after _get_observations() "
                "returns it, so the first one after a reset would lack that change. Move the "
                "change into _get_observations()."
            )

    def _watched(self, call: Callable[[], Any], hooks: list[Hook]) -> Any:
        self._pass_output = None
        with self._native_mode(), Hooks(hooks):
            result = call()
            self._replay.end_pass()
        return result

    def _reset_takes(self, name: str) -> bool:
        return takes_keyword(self.native.reset, name)

    def _call_reset(self, seed: Seed, options: dict[str, Any], **rows: Any) -> tuple[Tree, Any]:
        keywords: dict[str, Any] = {"options": options} if options else {}
        if seed is not None and self._reset_takes("seed"):
            keywords["seed"] = seed
        result = self.native.reset(**keywords, **rows)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise UnsupportedError(
                f"{type(self.native).__name__}.reset() must return (observation, info)."
            )
        return result

    def _sample_observation(self) -> Tree:
        """An observation to fit the space to, taken without a trace."""
        # Many tasks can observe only once a reset has made their buffers.
        with suppress(Exception):
            return self._replay.verify(self._native_observe)
        return self._replay.peek(lambda: tree_map(_copy_leaf, self._call_reset(None, {})[0]))


def _copy_leaf(leaf: Any) -> Any:
    """What is not a tensor passes through, to be refused by name."""
    return copy_tensor(leaf) if isinstance(leaf, torch.Tensor) else leaf


def _no_pass() -> Tree:
    raise NotImplementedError
