"""What differs on a GPU, with the devices faked. No CUDA runs here."""

import os
from contextlib import contextmanager
from unittest import mock

import gymnasium as gym
import jax
import pytest
import torch
from brax import envs as brax_envs

from gymvec_compat import register, wrap
from gymvec_compat.cli import main
from gymvec_compat.simulators import BraxSimulator
from tests.two_ranks import pretend_to_be_rank
from tests_real.brax.test_brax import Clock

CLOCK = "Brax/clock"


@pytest.fixture(autouse=True)
def _two_gpus(monkeypatch):
    jax.devices()  # JAX is now past its first use, so the settings below do not reach it.
    pretend_to_be_rank(1, monkeypatch)
    monkeypatch.setitem(brax_envs._envs, "clock", Clock)
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    settings = {"jax_platforms": None, "jax_cuda_visible_devices": "all"}
    before = {name: jax.config.values[name] for name in settings}
    for name, value in settings.items():
        jax.config.update(name, value)
    register(CLOCK)
    with mock.patch.dict(os.environ):
        yield
    for name, value in before.items():
        jax.config.update(name, value)
    del gym.registry[CLOCK]


@pytest.mark.parametrize(
    ("platforms", "runs_on", "wanted", "remedy"),
    [
        (None, "cpu", "cuda", r"pip install 'jax\[cuda12\]'"),
        ("cpu", "cpu", "cuda", "Unset JAX_PLATFORMS"),
        (None, "cuda:0", "cuda:1", r"'jax_cuda_visible_devices', '1'"),
        (None, "cuda:0", "cpu", "JAX_PLATFORMS=cpu"),
    ],
)
def test_another_device_than_jaxs_names_its_remedy(platforms, runs_on, wanted, remedy):
    jax.config.update("jax_platforms", platforms)
    built = mock.Mock(device=torch.device(runs_on))
    with (
        mock.patch("gymvec_compat.registration.catalogs.BraxSimulator", return_value=built),
        pytest.raises(ValueError, match=remedy),
    ):
        gym.make_vec(CLOCK, 2, device=wanted)


@pytest.mark.parametrize(
    ("more", "platforms", "visible"),
    [([], None, "1"), (["--device", "cuda:0"], None, "0"), (["--device", "cpu"], "cpu", "all")],
)
def test_a_command_sets_jax_up_before_it_builds_the_task(more, platforms, visible):
    seen = []

    def build():
        settings = jax.config.values
        seen.extend([settings["jax_platforms"], settings["jax_cuda_visible_devices"]])
        seen.append(os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE"))
        raise KeyboardInterrupt

    os.environ.pop("XLA_PYTHON_CLIENT_PREALLOCATE", None)
    brax_envs._envs["clock"] = build
    main(["evaluate", CLOCK, "--policy", "random", *more])
    assert seen == [platforms, visible, "false"]


def test_tensors_are_handed_over_while_their_own_gpu_is_current(monkeypatch):
    """Torch's rule for a GPU's tensors is applied to the host's."""
    adapter, current, export = BraxSimulator(Clock(), 2), [], torch.Tensor.__dlpack__
    envs = wrap(adapter, max_episode_steps=1)

    @contextmanager
    def make_current(device):
        current.append(device)
        yield
        current.pop()

    def export_if_current(tensor, **keywords):
        if current != [tensor.device]:
            raise BufferError
        return export(tensor, **keywords)

    monkeypatch.setattr(torch.cuda, "device", make_current)
    monkeypatch.setattr(torch.Tensor, "__dlpack__", export_if_current)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    envs.reset()
    assert envs.step(torch.full((2, 1), 0.5))[1].tolist() == [0.5, 0.5]
    adapter.reset_rows(torch.tensor([1]), {}, seed=1)
    assert adapter.state.obs[:, 1].tolist() == [0, 0]
