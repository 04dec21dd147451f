"""The public names. Add to these lists deliberately, and never take from them."""

import importlib
import inspect

import pytest

from gymvec_compat.core.options import OPTION_NAMES

PUBLIC = {
    "gymvec_compat": """ApproximationWarning ConvertedEnv Report Scenario Simulator SingleEnv
        UnsupportedError evaluate register trainers wrap wrappers""",
    "gymvec_compat.wrappers": """BroadcastInfo CheckFinite ClipAction ClipReward DictInfoToList
        FilterObservation
        FlattenObservation FrameStackObservation NormalizeObservation NormalizeReward
        RecordEpisodeStatistics RecordEpisodes RecordVideo RescaleAction TimeLimit TransformAction
        TransformObservation TransformReward ObservationWrapper StepResult Wrapper
        frozen load_state_dict state_dict""",
    "gymvec_compat.trainers": "to_rl_games to_rsl_rl to_sb3 to_skrl to_torchrl",
    "gymvec_compat.evaluation": """Episode EpisodeEnd Estimate Report Scenario SingleEnv Summary
        evaluate from_sb3 per_row""",
    "gymvec_compat.testing": """CheckFailed CheckReport CounterEnv CounterTask DisabledCounterEnv
        IdResetCounterEnv MaskResetCounterEnv RuleResult SameStepCounterEnv Status check_vector_env
        counter_vector_env mocks""",
    "gymvec_compat.simulators": "BraxSimulator ResetPlan Rows Simulator Step",
    "gymvec_compat.tasks": "ISAAC_ASSET_ROOT",
    "gymvec_compat.tasks.stand_ins": "stand_in_asset_root",
}
PARAMETERS = {
    "gymvec_compat:evaluate": (
        "envs policy episodes scenarios replicas max_steps seed success info_keys out "
        "progress share success_when"
    ),
    "gymvec_compat:Scenario": ("name seed options setup"),
    "gymvec_compat:SingleEnv": ("envs index"),
    "gymvec_compat.testing:check_vector_env": ("make_env seed steps tolerance rules"),
}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_module_exports_just_its_public_names(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == sorted(PUBLIC[name].split())
    assert all(hasattr(module, each) for each in module.__all__)


@pytest.mark.parametrize("name", PARAMETERS)
def test_a_callable_keeps_its_parameters(name):
    module, _, attribute = name.partition(":")
    signature = inspect.signature(getattr(importlib.import_module(module), attribute))
    assert list(signature.parameters) == PARAMETERS[name].split()


def test_the_options():
    assert (
        *("autoreset_mode", "array_type", "output_device", "obs_group", "final_obs_format"),
        *("max_episode_steps", "action_bounds", "wrappers", "native_mode", "native_reset"),
        *("approximate", "masked_resets"),
    ) == OPTION_NAMES
