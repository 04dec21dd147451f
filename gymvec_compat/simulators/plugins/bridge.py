"""An adapter written to the public protocol, behind the internal one, which may change."""

from typing import Any

import torch

from gymvec_compat.core.info import Info
from gymvec_compat.core.manual import ManualResetSimulator, Transition
from gymvec_compat.core.rows import Rows
from gymvec_compat.core.simulator import Seed
from gymvec_compat.core.transfer import resolve_device
from gymvec_compat.core.trees import Tree, tree_leaves
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.simulators.instrument.extras import ExtrasReader
from gymvec_compat.simulators.instrument.generators import seed_generators, seeded_once
from gymvec_compat.simulators.plugins.protocol import Simulator

_ATTRIBUTES = ("native", "num_envs", "device", "single_observation_space", "single_action_space")


class PluginSimulator(ManualResetSimulator):
    def __init__(self, adapter: Simulator) -> None:
        if missing := [name for name in _ATTRIBUTES if not hasattr(adapter, name)]:
            raise UnsupportedError(
                f"{type(adapter).__name__} has no {' or '.join(missing)}. Its constructor must "
                f"call super().__init__(env) and set {', '.join(_ATTRIBUTES[1:])}."
            )
        self._adapter = adapter
        self.native = adapter.native
        self.num_envs = int(adapter.num_envs)
        self.device = resolve_device(adapter.device)
        self.single_observation_space = adapter.single_observation_space
        self.single_action_space = adapter.single_action_space
        self._read_extras = ExtrasReader(self.device)

    def reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        assert not isinstance(seed, list)
        if seed is not None:
            seed_generators(seed, self.device, self._adapter.generators())
        obs, info = self._checked("reset", self._adapter.reset(seed, options), "observation")
        return obs, info

    def reset_rows(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        assert not isinstance(seed, list)
        with seeded_once(seed, self.device, self._adapter.generators):
            result = self._adapter.reset_rows(rows.ids.clone(), options)
        obs, info = self._checked("reset_rows", result, "observation")
        return obs, info

    def advance(self, actions: Tree) -> Transition:
        names = ("observation", "reward", "terminated", "truncated")
        obs, reward, terminated, truncated, info = self._checked(
            "step", self._adapter.step(actions), *names
        )
        return obs, reward, terminated, truncated, info

    def render(self) -> Any:
        return self._adapter.render()

    def close(self) -> None:
        self._adapter.close()

    def _checked(self, method: str, result: Any, *names: str) -> tuple[Any, ...]:
        """``result`` with an info of our own, if it holds the batches ``names`` and an info."""
        call = f"{type(self._adapter).__name__}.{method}()"
        is_whole = isinstance(result, tuple | list) and len(result) == len(names) + 1
        if not (is_whole and isinstance(result[-1], dict)):
            raise UnsupportedError(f"{call} must return ({', '.join(names)}, info dict).")
        for name, batch in zip(names, result, strict=False):
            for leaf in tree_leaves(batch):
                if not isinstance(leaf, torch.Tensor) or leaf.shape[:1] != (self.num_envs,):
                    got = f"{type(leaf).__name__} of shape {tuple(getattr(leaf, 'shape', ()))}"
                    raise UnsupportedError(
                        f"{call} returned its {name} as a {got}. Return tensors that hold all "
                        f"{self.num_envs} rows."
                    )
        return *result[:-1], self._read_extras(result[-1])
