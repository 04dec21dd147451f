"""Every trainer, on every form of env, learns from the true final observation."""

import pytest

from tests.trainers.counters import FORMS
from tests_real.trainers.probes import PROBES, exact, verdict


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("trainer", PROBES)
def test_time_outs_bootstrap_from_the_final_observation_and_terminations_do_not(trainer, form):
    (adapter, probe), (make, truth) = PROBES[trainer], FORMS[form]
    assert verdict(probe(adapter(make())), truth) == exact(truth)
