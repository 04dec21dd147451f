"""Events and commands on real PhysX, through Isaac Lab's OvPhysX backend, on a CPU."""

from contextlib import closing

import ovphysx
import pytest
import warp

from tests_real.robots.isaaclab import updates
from tests_real.robots.isaaclab.updates import UpdateTests


@pytest.fixture(scope="module")
def env():
    config, cpu = ovphysx.PhysXConfig, warp.get_device("cpu")
    with pytest.MonkeyPatch.context() as patch:
        # The backend asks for pinned memory, which only a CUDA driver has.
        patch.setattr(cpu, "pinned_allocator", cpu.default_allocator)
        # The oracle forks, which worker threads would not survive.
        patch.setattr(ovphysx, "PhysXConfig", lambda **given: config(**given | {"num_threads": 0}))
        with closing(updates.build("physics=ovphysx")) as env:
            yield env


class TestOnPhysx(UpdateTests):
    pass
