"""Many subclasses of the direct Cartpole task, tested on one env, since building one is slow."""

from contextlib import closing

import pytest
import torch
from isaaclab_tasks.core.cartpole.cartpole_direct_env import CartpoleEnv

from gymvec_compat import wrap
from tests.helpers import SAME_STEP
from tests_real.isaaclab import replay
from tests_real.isaaclab.features import DIRECT, Case

ACTIONS = torch.zeros(4, 1)
ROW_0 = {"reset_mask": [True, False, False, False]}


class StepsPhysicsInReset(CartpoleEnv):
    def _reset_idx(self, env_ids):
        super()._reset_idx(env_ids)
        self.sim.step(render=False)


class OneCartpole:
    """Each test gives the env the class that it needs."""

    @pytest.fixture(scope="class")
    def cartpole(self):
        with closing(Case(DIRECT).bare()) as env:
            env.reset()
            yield env

    @pytest.fixture
    def as_task(self, cartpole):
        def change_class(cls):
            cartpole.__class__ = cls
            return cartpole

        yield change_class
        cartpole.__class__ = CartpoleEnv

    def staggered(self, env, mode=SAME_STEP, **options):
        """Row 0 ends on the third step, and rows 1 and 3 on the fifth."""
        envs = wrap(env, autoreset_mode=mode, **options)
        replay.start(envs, env)
        return envs
