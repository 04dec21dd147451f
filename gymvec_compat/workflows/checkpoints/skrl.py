"""The policy, or each agent's, in an ``agent_*.pt`` of skrl."""

from typing import Any

from isaaclab_rl.skrl import SkrlVecEnvWrapper
from skrl.utils.spaces.torch import unflatten_tensorized_space

from gymvec_compat.trainers.skrl import flat_inputs
from gymvec_compat.workflows.checkpoints.files import Checkpoint
from gymvec_compat.workflows.checkpoints.skrl_code import code_in
from gymvec_compat.workflows.checkpoints.task import LoadedPolicy, Task
from gymvec_compat.workflows.off_policy.skrl import FlatEnv, fit, make_runner, only_act


def load(checkpoint: Checkpoint, cfg: dict[str, Any], task: Task) -> LoadedPolicy:
    is_multi_agent = "policy" not in checkpoint.contents
    env = SkrlVecEnvWrapper(task.isaaclab_env if is_multi_agent else task.single_agent_env)
    cfg["agent"]["experiment"] = {"write_interval": 0, "checkpoint_interval": 0}
    only_act(cfg)
    task.require_trust(checkpoint, code_in(cfg))
    cfg["trainer"]["close_environment_at_exit"] = False
    learners_env = env if is_multi_agent else fit(env, cfg)
    agent = make_runner(learners_env, cfg).agent
    _restore(agent.checkpoint_modules, checkpoint.contents)
    agent.enable_training_mode(False, apply_to_models=True)

    def mean(space: Any, actions: Any, outputs: dict[str, Any]) -> Any:
        actions = outputs.get("mean_actions", actions)
        if isinstance(learners_env, FlatEnv):
            actions = learners_env.to_task(actions)
        return unflatten_tensorized_space(space, actions)

    def act(obs: Any) -> Any:
        state = task.native.state() if is_multi_agent else None
        actions, outputs = agent.act(*flat_inputs(env, obs, state), timestep=0, timesteps=0)
        if is_multi_agent:
            return {key: mean(env.action_spaces[key], actions[key], outputs[key]) for key in obs}
        return mean(env.action_space, actions, outputs)

    return LoadedPolicy(act, is_multi_agent=is_multi_agent)


def _restore(modules: dict[str, Any], saved: dict[str, Any]) -> None:
    """Unlike skrl's own ``load``, this skips nothing, such as a normaliser on one side only."""
    if modules.keys() != saved.keys():
        raise ValueError(f"it holds {sorted(saved)}, and the agent has {sorted(modules)}")
    for name, module in modules.items():
        if isinstance(module, dict):
            _restore(module, saved[name])
        else:
            module.load_state_dict(saved[name])
