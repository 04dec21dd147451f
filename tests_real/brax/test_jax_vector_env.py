"""A Gymnasium vector env on real JAX arrays, with JAX's device."""

import jax
import jax.numpy as jnp
import pytest

from tests.foreign_arrays import ForeignEnv, assert_converts
from tests.helpers import MODES


@pytest.mark.parametrize("own", MODES)
@pytest.mark.parametrize("mode", MODES)
def test_it_converts_from_any_mode_to_any_other(own, mode):
    assert_converts(ForeignEnv(own, jnp, jax.devices()[0]), mode, native_reset="mask")


@pytest.mark.parametrize("mode", MODES)
def test_without_a_word_on_masks_it_keeps_its_mode(mode):
    assert_converts(ForeignEnv(mode, jnp, jax.devices()[0]), mode)
