"""Envs that never reset by themselves."""

import dis
import inspect
import types
from typing import Any

from gymvec_compat.core.info import Info
from gymvec_compat.core.manual import Transition
from gymvec_compat.core.rows import Rows
from gymvec_compat.core.signatures import takes_keyword
from gymvec_compat.core.simulator import Seed
from gymvec_compat.core.trees import Tree
from gymvec_compat.simulators.isaac_style.base import IsaacStyleSimulator, has_isaac_methods


class DisabledStyleSimulator(IsaacStyleSimulator):
    """Resets rows the env's own way: by ``reset_mask``, by ``env_ids`` or by ``_reset_idx``."""

    def __init__(self, env: Any) -> None:
        self._way = _way_to_reset_rows(env)
        self._reset_observes = False
        super().__init__(env)

    def row_reset_obstacle(self, rows: Rows | None = None) -> str | None:
        if self._way is not None:
            return self._replay.obstacle if self._reset_observes else None
        return (
            f"{type(self.native).__name__} cannot reset some rows alone, so no mode is exact. Give "
            "it reset(options={'reset_mask': ...}), reset(env_ids=...), or _reset_idx(env_ids) "
            "with _get_observations()."
        )

    def reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        result = super().reset(seed, options)
        self._reset_observes = self._pass_output is not None
        return result

    def advance(self, actions: Tree) -> Transition:
        return self._step(actions, self._pass_hooks)

    def reset_rows(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        assert not isinstance(seed, list)
        if self._resets_by_index():
            with self._replay.redo(seed):
                return self._reset_by_index(rows)

        # The env's own reset observes all rows again, which must not count twice for the others.
        # If it takes care of that itself, taking back the last pass would cost them a frame; so
        # their state is put back afterwards as well.
        redoes_pass = self._reset_observes and rows.is_partial
        others = Rows.where(~rows.mask) if redoes_pass else None
        saved = self._save_rows(others) if others else None
        with self._replay.redo(seed, rewind=redoes_pass):
            if redoes_pass:
                with self._native_mode():
                    self._replay.verify_once(self._native_observe)
            obs, extras = self._watched(
                lambda: self._reset_natively(rows, seed, options), self._pass_hooks
            )
        if saved is not None:
            saved.put_back()
        return obs, self._read_extras(extras)

    def _resets_by_index(self) -> bool:
        return self._way == "_reset_idx"

    def _reset_natively(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Any]:
        if self._way == "reset_mask":
            return self._call_reset(seed, options | {"reset_mask": rows.mask.clone()})
        if self._way == "env_ids":
            return self._call_reset(seed, options, env_ids=rows.ids.clone())
        return self._call_reset(seed, options)


def _way_to_reset_rows(env: Any) -> str | None:
    # Every Gymnasium env takes ``options`` and most ignore it, so look for the key itself.
    takes_options = takes_keyword(env.reset, "options")
    if takes_options and _mentions_reset_mask(type(env)):
        return "reset_mask"
    if "env_ids" in inspect.signature(env.reset).parameters:
        return "env_ids"
    if has_isaac_methods(env):
        return "_reset_idx"
    return "reset_mask" if takes_options and _reads_options(env.reset) else None


def _mentions_reset_mask(cls: type) -> bool:
    methods = (
        inspect.unwrap(member)
        for base in cls.__mro__
        for member in vars(base).values()
        if isinstance(member, types.FunctionType)
    )
    return any("reset_mask" in method.__code__.co_consts for method in methods)


def _reads_options(reset: Any) -> bool:
    """Whether ``reset`` uses its options at all, if only to pass them on."""
    code = inspect.unwrap(reset).__code__
    names = {"options", inspect.getargs(code).varkw}
    for instruction in dis.get_instructions(code):
        if instruction.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_CLOSURE")):
            loaded = instruction.argval
            if names.intersection(loaded if isinstance(loaded, tuple) else [loaded]):
                return True
    return False
