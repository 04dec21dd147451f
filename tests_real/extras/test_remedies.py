"""Each remedy that a refusal names, followed on a mock task, leads to training."""

import pytest
import torch
from rsl_rl.runners import OnPolicyRunner

from gymvec_compat.trainers import to_rsl_rl
from tests.simulators import labs
from tests_real.extras.test_rsl_rl_versions import MAJOR, config

PROFILES = {make: profile for make, (_, profile) in labs.REMEDIES.items()}
PROFILES |= {labs.HumanoidVerseMock: None, labs.LeggedLabMock: None, labs.ProtoMotionsMock: None}


@pytest.mark.parametrize("make", PROFILES, ids=lambda cls: cls.__name__)
def test_ppo_trains_with_the_profile(make, tmp_path):
    torch.manual_seed(0)
    own_mode = "Disabled" if make is labs.ProtoMotionsMock else None
    env = to_rsl_rl(make(), profile=PROFILES[make], native_mode=own_mode)
    cfg = config(None) | {"num_steps_per_env": 16}
    cfg["algorithm"]["learning_rate"] = 1e-3
    cfg["obs_groups"] = {name: ["policy"] for name in cfg["obs_groups"]}
    runner = OnPolicyRunner(env, cfg, str(tmp_path))
    model = runner.alg.policy if MAJOR < 4 else runner.alg.critic
    before = torch.nn.utils.parameters_to_vector(model.parameters()).clone()
    runner.learn(2)
    after = torch.nn.utils.parameters_to_vector(model.parameters())
    assert after.isfinite().all()
    assert not after.equal(before)
    assert runner.alg.storage.dones.any()
