"""A normaliser's state that a release saved still serves. Datasets are opened in tests_real."""

from pathlib import Path

import torch

from tests.helpers import assert_same
from tests.released.wrapper_files import normalized, play, write_normalizers

SAVED = Path(__file__).parent / "0.1.0" / "normalizers.pt"


def test_a_released_state_gives_the_released_numbers():
    saved, envs = torch.load(SAVED, weights_only=True), normalized()
    for normalizer, state in zip((envs.env, envs), saved["states"], strict=True):
        normalizer.load_state_dict(state)
        normalizer.update_running_mean = False
    assert_same(play(envs), saved["frozen"])


def test_the_same_run_saves_the_released_state(tmp_path):
    write_normalizers(tmp_path / "now.pt")
    now, saved = (torch.load(path, weights_only=True) for path in (tmp_path / "now.pt", SAVED))
    assert_same(now, saved, atol=1e-6)
