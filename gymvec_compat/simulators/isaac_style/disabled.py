"""Envs that never reset by themselves."""

import inspect
from contextlib import suppress
from typing import Any

import torch

from gymvec_compat.arrays.info import Info
from gymvec_compat.arrays.rows import Rows
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.core.describe import has_isaac_methods
from gymvec_compat.core.reset_arguments import Seed
from gymvec_compat.core.simulator import Transition
from gymvec_compat.simulators.isaac_style.base import IsaacStyleSimulator
from gymvec_compat.simulators.mask_check import MaskCheck
from gymvec_compat.state.hooks import do_nothing
from gymvec_compat.state.tensors import address_of
from gymvec_compat.state.torch_modes import PythonCalls


class DisabledStyleSimulator(IsaacStyleSimulator):
    """Resets rows the env's own way: by ``reset_mask``, by ``env_ids`` or by ``_reset_idx``.

    Args:
        honours_mask: The user's word that it does, which is then not checked.
    """

    def __init__(self, env: Any, honours_mask: bool = False) -> None:
        super().__init__(env)
        self._way = self._way_to_reset_rows()
        self._reset_observes = False
        self._mask_check = MaskCheck(env, self.num_envs, self.device, honours_mask)
        self._shown: Tree = None

    def why_no_masked_reset(self, rows: Rows | None = None) -> str | None:
        if self._way is None:
            return (
                f"{type(self.native).__name__} cannot reset some rows alone, so no mode is exact. "
                "Give it reset(options={'reset_mask': ...}), reset(env_ids=...), or "
                "_reset_idx(env_ids) with _get_observations()."
            )
        return self._observer.refusal() if self._reset_observes else None

    def full_reset(self, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        self._shown, info = super().full_reset(seed, options)
        self._reset_observes = bool(self._outputs)
        return self._shown, info

    def step(self, actions: Tree) -> Transition:
        result = self._call_step(actions, self._on_own_reset)
        self._shown, reward, terminated, truncated, extras = result
        self._learn_passes(self._shown)
        return self._shown, reward, terminated, truncated, extras

    def masked_reset(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Info]:
        assert not isinstance(seed, list)
        if self._resets_by_index():
            return self._reset_by_index(rows, seed, lambda: self._reset_like(None, rows))
        observer = self._observer
        is_redone = self._reset_observes and rows.is_partial

        def reset() -> tuple[Tree, Any]:
            if is_redone:
                observer.check(self._repeat_passes)
                observer.require_repeatable()
            return self._call(lambda: self._reset_natively(rows, seed, options), self._on_own_reset)

        # The env's own reset observes all rows again, which must not count twice for the others.
        # If it takes care of that itself, taking back the last pass would cost them a frame; so
        # their state is put back afterwards as well.
        observed = {address for each in observer.passes for address in each.journal.writes}
        verify = self._mask_check.before_reset(rows, self._shown, observed)
        if not is_redone:
            observer.forget()
        with self._inference_context():
            self._shown, extras = observer.redo(rows, seed, reset)
        verify(self._shown)
        return self._shown, self.info_from_extras(extras)

    def _resets_by_index(self) -> bool:
        return self._way == "_reset_idx"

    def _reset_natively(self, rows: Rows, seed: Seed, options: dict[str, Any]) -> tuple[Tree, Any]:
        if self._way == "reset_mask":
            return self._call_reset(seed, options | {"reset_mask": rows.mask.clone()})
        if self._way == "env_ids":
            return self._call_reset(seed, options, env_ids=rows.ids.clone())
        return self._call_reset(seed, options)

    def _way_to_reset_rows(self) -> str | None:
        if self._reset_takes("options") and self._uses_reset_mask():
            return "reset_mask"
        if "env_ids" in inspect.signature(self.native.reset).parameters:
            return "env_ids"
        return "_reset_idx" if has_isaac_methods(self.native) else None

    def _uses_reset_mask(self) -> bool:
        """Every Gymnasium env takes ``options`` and most ignore it, so try one, without a trace."""
        mask, uses = ~self._no_rows, list[torch.Tensor]()

        def reset_by_mask() -> None:
            self._call_reset(None, {})
            with PythonCalls(do_nothing, before_use=uses.append):
                self._call_reset(None, {"reset_mask": mask})

        with self._inference_context(), suppress(Exception):
            self._observer.look(reset_by_mask)
            return address_of(mask) in map(address_of, uses)
        return False
