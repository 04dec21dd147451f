"""The JAX side: a batch of states, and the compiled functions that advance it."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import torch
from brax.envs.wrappers import training
from torch.utils.dlpack import from_dlpack

from gymvec_compat.arrays.trees import Tree
from gymvec_compat.state.hooks import Hooks

#: Playground's name for the entry of ``state.info`` that outlives a reset.
_KEPT = "AutoResetWrapper_preserve_info"


class Batch:
    """Each row has a chain of keys, one for each episode, whatever the other rows do.

    A reset costs as much for one row as for all. So the next start of every row is made in one
    call and kept, and that call is repeated only when a row that has used its own ends again.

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
        self.state: Any = None
        self._spare: Any = None
        self._keys = self.keys_of(int(torch.randint(2**31, ())))
        self.device = from_dlpack(jnp.zeros(1)).device
        self._is_used = torch.ones(num_envs, dtype=torch.bool, device=self.device)

    def keys_of(self, seed: int | Sequence[Any]) -> Any:
        if isinstance(seed, int):
            keys = jax.random.split(jax.random.PRNGKey(seed), self._num_envs)
        else:
            keys = jnp.stack([jax.random.PRNGKey(each) for each in seed])
        # Arrays from torch are bound to a device, and unbound ones would be compiled for again.
        return jax.device_put(keys, keys.device)

    def sample_observation(self) -> Tree:
        """Zeros of the observation's shapes. Nothing is compiled for this."""
        obs = self._start.eval_shape(self._keys).obs
        return _to_torch(jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), obs))

    def reset(self, seed: int | Sequence[Any] | None) -> tuple[Tree, Tree]:
        """The observation and metrics."""
        keys = self._keys if seed is None else self.keys_of(seed)
        self.state, self._keys = self._start(keys), _next_keys(keys)
        self._is_used.fill_(True)
        return _to_torch((self.state.obs, self.state.metrics))  # type: ignore[no-any-return]

    def reset_rows(self, mask: torch.Tensor, seed: int | Sequence[Any] | None) -> tuple[Tree, Tree]:
        if seed is not None:
            starts = self._start(self.keys_of(seed))
        else:
            if (self._is_used & mask).any():
                self._spare = self._start(self._keys)
                self._is_used.fill_(False)
            starts = self._spare
        self.state, keys = self._restart(self.state, starts, self._keys, jnp.from_dlpack(mask))
        if seed is None:
            self._keys = keys
            self._is_used |= mask
        return _to_torch((self.state.obs, self.state.metrics))  # type: ignore[no-any-return]

    def step(self, actions: torch.Tensor, steps: torch.Tensor) -> tuple[Any, ...]:
        """Observation, reward, terminated, truncated and metrics, after ``steps`` earlier ones."""
        inputs = jnp.from_dlpack(actions), jnp.from_dlpack(steps)
        self.state, *flags = self._step(self.state, *inputs)
        state = self.state
        return _to_torch((state.obs, state.reward, *flags, state.metrics))  # type: ignore[no-any-return]

    def _traced_start(self, keys: Any) -> Any:
        # Given a batch_size, this wrapper would make the rows' keys from one.
        vmaps = (each for each in self._layers if isinstance(each, training.VmapWrapper))
        with Hooks((each, "batch_size", None) for each in vmaps):
            return _strongly_typed(self._env.reset(keys))

    def _traced_step(self, state: Any, actions: Any, steps: Any) -> tuple[Any, Any, Any]:
        if has_limit := "truncation" in state.info:
            state.info["steps"] = (steps * self._action_repeat).astype(state.info["steps"].dtype)
        state = _strongly_typed(self._env.step(state, actions))
        done = state.done != 0
        truncated = state.info["truncation"] != 0 if has_limit else jnp.zeros_like(done)
        return state, done & ~truncated, truncated

    def _traced_restart(self, state: Any, starts: Any, keys: Any, mask: Any) -> tuple[Any, Any]:
        def choose(new: Any, old: Any) -> Any:
            # MuJoCo Warp has scratch arrays that all rows share.
            if old.shape[:1] != mask.shape:
                return old
            return jnp.where(mask.reshape(-1, *[1] * (old.ndim - 1)), new.astype(old.dtype), old)

        restarted = jax.tree.map(choose, starts, state)
        if _KEPT in state.info:
            restarted.info[_KEPT] = state.info[_KEPT]
        return restarted, choose(_next_keys(keys), keys)


def _next_keys(keys: Any) -> Any:
    # fold_in(key, n) is the nth key of split(key), which a task's reset draws from.
    return jax.vmap(lambda key: jax.random.fold_in(key, 2**32 - 1))(keys)


def _strongly_typed(state: Any) -> Any:
    """Or the first step after each reset would be compiled apart from the later ones."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), state)


def _to_torch(tree: Any) -> Any:
    """Views of the same memory, which must not be written to."""
    return jax.tree.map(from_dlpack, tree)
