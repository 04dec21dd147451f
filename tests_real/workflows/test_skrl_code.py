"""Which texts of a skrl config count as code."""

import pytest
from isaaclab_tasks.utils import load_cfg_from_registry

from gymvec_compat.workflows.checkpoints.skrl_code import code_in
from tests_real.workflows.commands import CARTPOLE

CALL = "print(1)"


def config(place, value):
    part = cfg = load_cfg_from_registry(CARTPOLE, "skrl_cfg_entry_point")
    *path, last = (int(key) if key.isdecimal() else key for key in place.split("."))
    for key in path:
        part = part[key]
    part[last] = value
    return cfg


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("models.policy.network.0.input", 'concatenate([OBSERVATIONS["a/b"][:, 1:], -STATES / 2])'),
        ("models.policy.network.0.layers", [{"conv2d": {"padding": "valid"}}, "flatten", 32]),
        ("models.policy.output", "0.5 * tanh(ACTIONS) + net[:, :1]"),
        ("agent.observation_preprocessor", "RunningStandardScaler"),
    ],
)
def test_skrls_own_language_is_none(place, value):
    assert not list(code_in(config(place, value)))


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("models.policy.network.0.input", CALL),
        ("models.policy.network.0.input", "__builtins__['print']"),
        ("models.policy.network.0.input", "OBSERVATIONS.numpy"),
        ("models.policy.network.0.name", f"x = {CALL}; self.net"),
        ("models.policy.network.0.layers", [{"linear": [CALL]}]),
        ("models.policy.network.0.layers", [{"flatten": {f"start_dim={CALL}, end_dim": 1}}]),
        ("models.policy.output", f"[{CALL} for _ in ACTIONS]"),
        ("models.policy.reduction", f'"+{CALL}+"'),
        (f"models.{CALL}", {}),
        ("memory.exploration_scheduler", f"0, {CALL}"),
        ("trainer.nested", {"value_preprocessor": CALL}),
    ],
)
def test_all_else_that_skrl_would_run_is(place, value):
    assert list(code_in(config(place, value)))
