"""The conventions of the style: where such an env keeps things, and what its methods return."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces

from gymvec_compat.arrays.info import Info, is_per_row
from gymvec_compat.arrays.transfer import resolve_device
from gymvec_compat.arrays.trees import Tree, tree_leaves
from gymvec_compat.core.simulator import Simulator
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.discovery import Scope
from gymvec_compat.state.hooks import call_after
from gymvec_compat.state.observer import Observer
from gymvec_compat.state.tensors import address_of, version_of

_PASSES = (
    *("compute_observations", "_compute_observations", "compute_observation"),
    *("_update_observation", "_update_observations", "_get_observations"),
)


def reset_name(env: Any) -> str | None:
    return next((name for name in ("reset_idx", "_reset_idx") if hasattr(env, name)), None)


class Returned(NamedTuple):
    obs: Tree
    reward: torch.Tensor
    dones: torch.Tensor
    extras: Info


class Style:
    """Reads one env. Its observation becomes a dict with ``policy``, and perhaps ``critic``."""

    def __init__(self, env: Any) -> None:
        self.env, self.name = env, type(env).__name__
        if missing := [
            n for n in ("num_actions", "device", "reset", "step") if not hasattr(env, n)
        ]:
            raise UnsupportedError(
                f"{self.name} lacks {' and '.join(missing)}. An env in legged_gym's style needs "
                "num_envs, num_actions, device, reset(), step() and reset_idx()."
            )
        self.num_envs, self.device = int(env.num_envs), resolve_device(env.device)
        self.action_space = spaces.Box(-np.inf, np.inf, (int(env.num_actions),), np.float32)
        self.reset_name = reset_name(env) or ""
        self.pass_name = next((name for name in _PASSES if hasattr(env, name)), None)
        if self.pass_name is None and self._getter_computes():
            self.pass_name = "get_observations"
        self._old_time_outs: tuple[Any, int] = (None, -1)

    def observation(self, given: Any = None) -> Tree:
        """From what ``reset`` or a pass gave, or else from where the env keeps it."""
        if given is None:
            getter = getattr(self.env, "get_observations", None)
            given = getter() if getter else getattr(self.env, "obs_buf", None)
        obs, *more = given if isinstance(given, tuple | list) else [given]
        if hasattr(obs, "keys"):  # RSL-RL 3 has a TensorDict
            return dict(obs.items())
        if not is_per_row(obs, self.num_envs):
            raise UnsupportedError(
                f"{self.name} shows no observation of its {self.num_envs} rows. Keep one in "
                "obs_buf from the constructor on, or have get_observations() return it."
            )
        second = more[0] if more else None
        extras = second if isinstance(second, dict) else getattr(self.env, "extras", {})
        critic = second if isinstance(second, torch.Tensor) else None
        critic = getattr(self.env, "privileged_obs_buf", None) if critic is None else critic
        critic = extras.get("observations", {}).get("critic") if critic is None else critic
        return {"policy": obs} if critic is None else {"policy": obs, "critic": critic}

    def step(self, actions: Tree) -> Any:
        time_outs = getattr(self.env, "extras", {}).get("time_outs")
        version = version_of(time_outs) if isinstance(time_outs, torch.Tensor) else -1
        self._old_time_outs = (time_outs, version)
        return self.env.step(actions)

    def read(self, result: Any, groups: Any) -> Returned:
        """What ``step`` returned, with the observation ``groups``."""
        values = list(result) if isinstance(result, tuple | list) else []
        at = next((at for at in (3, 4) if at < len(values) and isinstance(values[at], dict)), 0)
        outcome = values[at - 2 : at]
        is_read = at and all(isinstance(each, torch.Tensor) for each in outcome)
        if not is_read or outcome[0].dtype is torch.bool:
            raise UnsupportedError(
                f"{self.name}.step() must return (obs, reward, dones, extras), with or without the "
                "privileged observation after obs. If it has Gymnasium's five values, give it "
                "spaces, _reset_idx() and _get_observations()."
            )
        extras, more = values[at], tuple(values[at + 1 :])
        obs = self.observation((values[0], values[1] if at == 4 else extras))
        if lost := [name for name in groups if name not in obs]:
            raise UnsupportedError(f"{self.name}.step() must return the groups {lost} as well.")
        extras = extras | {"step_values": more} if more else extras
        return Returned({name: obs[name] for name in groups}, outcome[0], outcome[1], extras)

    def time_outs(self, returned: Returned, was_reset: bool) -> torch.Tensor:
        """The env's own tensor, which counts where ``dones`` is set.

        legged_gym puts it into ``extras`` in its reset, so with that held off the entry is old.
        """
        time_outs: object = returned.extras.get("time_outs")
        if not isinstance(time_outs, torch.Tensor):
            return torch.zeros_like(returned.dones)
        old, version = self._old_time_outs
        is_fresh = was_reset or time_outs is not old or version != version_of(time_outs)
        if is_fresh:
            return time_outs
        own: object = getattr(self.env, "time_out_buf", None)
        if isinstance(own, torch.Tensor):
            return own
        if version >= 0 and returned.dones.any():
            raise UnsupportedError(
                f"{self.name} sets extras['time_outs'] only in its reset, which this mode holds "
                "off. Set it in every step, or keep it in self.time_out_buf."
            )
        return time_outs

    def _getter_computes(self) -> bool:
        scope = Scope([self.env])
        held = scope.find().tensors
        with suppress(Exception):
            obs = Observer(scope, self.num_envs, self.device, "").look(self.observation)
            return not {*map(address_of, tree_leaves(obs))} <= {*map(address_of, held)}
        return False


def flags(dones: torch.Tensor, time_outs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """A fall on the very last step counts as a time-out, as it does for RSL-RL."""
    dones, time_outs = dones.bool(), time_outs.bool().reshape(dones.shape)
    return dones & ~time_outs, dones & time_outs


class _Task:
    def __init__(self, env: Any) -> None:
        self._env = env

    def __getattr__(self, name: str) -> Any:
        env = object.__getattribute__(self, "_env")
        return getattr(env, "dt" if name == "step_dt" and not hasattr(env, name) else name)


class StyleSimulator(Simulator):
    """What both adapters of the style share."""

    _style: Style

    def find_task(self) -> Any:
        return _Task(self.native)

    def attribute_owners(self) -> list[Any]:
        return [self.native]

    def after_row_resets(self, call: Callable[[], None]) -> AbstractContextManager[None]:
        return call_after(self.native, self._style.reset_name, call)
