"""The JAX side: a batch of states, and the compiled functions that advance it."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import torch
from brax.envs.wrappers import training
from torch.utils.dlpack import from_dlpack

from gymvec_compat.arrays.rows import choose
from gymvec_compat.arrays.trees import Tree
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.hooks import Hooks

#: A state's arrays. Taking MJX's data apart for each call would cost a tenth of a small step.
Leaves: TypeAlias = list[Any]
Seed: TypeAlias = int | Sequence[Any] | None

#: Playground's name for the entry of ``state.info`` that outlives a reset.
_KEPT = "AutoResetWrapper_preserve_info"


class Batch:
    """Each row has a chain of keys, one for each episode, whatever the other rows do.

    A reset costs as much for one row as for all. So every row's next start is made in one call,
    which is repeated only when a row that has used its own ends again. A row that is reset shows
    its start at once, and the next compiled step begins by putting that into the state.

    Args:
        layers: The env and all that it wraps, with no autoreset among them.
        episode_length: For an ``EpisodeWrapper`` to be added with ``action_repeat``, if any.
    """

    def __init__(
        self,
        layers: Sequence[Any],
        num_envs: int,
        is_batched: bool,
        episode_length: int | None,
        action_repeat: int,
    ) -> None:
        env = layers[0] if is_batched else training.VmapWrapper(layers[0])
        if episode_length is not None:
            env = training.EpisodeWrapper(env, episode_length, action_repeat)
        self._env, self._layers, self._num_envs = env, layers, num_envs
        self._action_repeat = action_repeat
        self._start, self._step = jax.jit(self._traced_start), jax.jit(self._traced_step)
        self._restart = jax.jit(self._traced_restart)
        placed = jnp.zeros(1)
        self.device, self._jax_device = from_dlpack(placed).device, placed.device

        self._structure: Any = None
        self._state: Leaves = []
        self._metrics: Tree = {}
        #: The next starts, their keys, and their observation and metrics.
        self._starts: Leaves = []
        self._keys = self._keys_of(int(torch.randint(2**31, ())))
        self._shown_at_start: Tree = None
        #: The rows that have used their start, and those whose state does not hold it yet.
        self._used = torch.ones(num_envs, dtype=torch.bool, device=self.device)
        self._pending = ~self._used

    @property
    def state(self) -> Any:
        self._put_in_starts()
        return jax.tree.unflatten(self._structure, self._state) if self._state else None

    def sample_observation(self) -> Tree:
        """Zeros of the observation's shapes. Nothing is compiled for this."""
        _, (obs, _) = self._start.eval_shape(self._keys)
        return _to_torch(jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), obs))

    def reset(self, seed: Seed) -> tuple[Tree, Tree]:
        """The observation and metrics."""
        self._pending.zero_()
        if seed is not None:
            self._keys = self._keys_of(seed)
            self._used.zero_()
        self._renew_starts()
        self._used.fill_(True)
        self._state, (obs, self._metrics) = self._starts, self._shown_at_start
        return obs, self._metrics

    def reset_rows(self, mask: torch.Tensor, seed: Seed) -> tuple[Tree, Tree]:
        """Only ``mask``'s rows of the observation are the batch's."""
        if seed is not None:
            starts, shown = self._start(self._keys_of(seed))
            self._state = self._restart(self._state, starts, _to_jax(mask))
            self._pending &= ~mask
            obs, metrics = _to_torch(shown)
        else:
            if (self._used & mask).any():
                self._renew_starts()
            self._used |= mask
            self._pending |= mask
            obs, metrics = self._shown_at_start
        if metrics:
            self._metrics = choose(mask, metrics, self._metrics)
        return obs, self._metrics

    def step(self, actions: torch.Tensor, steps: torch.Tensor) -> tuple[Any, ...]:
        """Observation, reward, terminated, truncated and metrics, after ``steps`` earlier ones."""
        rows = torch.stack([steps, self._pending.to(steps.dtype)])
        inputs = _to_jax(actions), _to_jax(rows)
        self._state, result = self._step(self._state, self._starts, *inputs)
        self._pending.zero_()
        *outcome, self._metrics = _to_torch(result)
        return *outcome, self._metrics

    def _keys_of(self, seed: int | Sequence[Any]) -> Any:
        if isinstance(seed, int):
            keys = jax.random.split(jax.random.PRNGKey(seed), self._num_envs)
        else:
            keys = jnp.stack([jax.random.PRNGKey(each) for each in seed])
        # Arrays from torch are bound to a device, and unbound ones would be compiled for again.
        return jax.device_put(keys, self._jax_device)

    def _renew_starts(self) -> None:
        self._put_in_starts()
        self._keys = _next_keys(self._keys, _to_jax(self._used.clone()))
        self._starts, shown = self._start(self._keys)
        self._shown_at_start = _to_torch(shown)
        self._used.zero_()

    def _put_in_starts(self) -> None:
        if self._pending.any():
            pending, self._pending = self._pending, torch.zeros_like(self._pending)
            self._state = self._restart(self._state, self._starts, _to_jax(pending))

    def _traced_start(self, keys: Any) -> tuple[Leaves, Any]:
        # Given a batch_size, this wrapper would make the rows' keys from one.
        vmaps = (each for each in self._layers if isinstance(each, training.VmapWrapper))
        with Hooks((each, "batch_size", None) for each in vmaps):
            state = self._env.reset(keys)
        leaves, self._structure = jax.tree.flatten(state)
        # Weak types would have the first step compiled apart from the later ones.
        return [jnp.asarray(x, jnp.asarray(x).dtype) for x in leaves], (state.obs, state.metrics)

    def _traced_step(self, old: Leaves, starts: Leaves, actions: Any, rows: Any) -> Any:
        steps, pending = rows
        state = jax.tree.unflatten(self._structure, self._traced_restart(old, starts, pending != 0))
        if has_limit := {"steps", "truncation"} <= state.info.keys():
            state.info["steps"] = (steps * self._action_repeat).astype(state.info["steps"].dtype)
        state = self._env.step(state, actions)
        leaves, structure = jax.tree.flatten(state)
        if structure != self._structure:
            raise UnsupportedError(
                f"{type(self._layers[-1]).__name__}.step() returns a state with other entries than "
                "reset(). Have reset() make every entry of info and metrics."
            )
        done = state.done != 0
        truncated = state.info["truncation"] != 0 if has_limit else jnp.zeros_like(done)
        leaves = [jnp.asarray(x, jnp.asarray(x).dtype) for x in leaves]
        return leaves, (state.obs, state.reward, done & ~truncated, truncated, state.metrics)

    def _traced_restart(self, old: Leaves, starts: Leaves, mask: Any) -> Leaves:
        def restarted(new: Any, old: Any) -> Any:
            # MuJoCo Warp has scratch arrays that all rows share.
            if old.shape[:1] != mask.shape:
                return old
            return jnp.where(mask.reshape(-1, *[1] * (old.ndim - 1)), new.astype(old.dtype), old)

        state = jax.tree.unflatten(self._structure, list(map(restarted, starts, old)))
        if _KEPT in state.info:
            state.info[_KEPT] = jax.tree.unflatten(self._structure, old).info[_KEPT]
        return list(jax.tree.leaves(state))


@jax.jit  # type: ignore[untyped-decorator]
def _next_keys(keys: Any, used: Any) -> Any:
    # fold_in(key, n) is the nth key of split(key), which a task's reset draws from.
    later = jax.vmap(lambda key: jax.random.fold_in(key, jnp.uint32(2**32 - 1)))(keys)
    return jnp.where(used[:, None], later, keys)


def _to_jax(tensor: torch.Tensor) -> Any:
    """Torch hands over only the tensors of its current GPU."""
    with torch.cuda.device(tensor.device) if tensor.is_cuda else nullcontext():
        return jnp.from_dlpack(tensor)


def _to_torch(tree: Any) -> Any:
    """Views of the same memory, which must not be written to."""
    return jax.tree.map(from_dlpack, tree)
