"""The actor or student in a ``model_*.pt`` of RSL-RL, from Isaac Lab or mjlab."""

from typing import Any

import rsl_rl.models
import rsl_rl.modules
from rsl_rl.utils import resolve_callable, resolve_obs_groups
from tensordict import TensorDict

from gymvec_compat.errors import UnsupportedError
from gymvec_compat.workflows.checkpoints.files import Checkpoint
from gymvec_compat.workflows.checkpoints.settings import entries
from gymvec_compat.workflows.checkpoints.task import LoadedPolicy, Task, clipped

#: RSL-RL's models and their parts, by each name that it resolves.
_OWN_CLASSES = {
    f"{module}{name}"
    for package in (rsl_rl.models, rsl_rl.modules)
    for name, value in vars(package).items()
    if isinstance(value, type)
    for module in ("", *(f"{m}{s}" for m in (package.__name__, value.__module__) for s in ".:"))
}


def load(checkpoint: Checkpoint, cfg: dict[str, Any], task: Task) -> LoadedPolicy:
    if "model_state_dict" in checkpoint.contents:
        raise UnsupportedError(
            f"{checkpoint.path} is from RSL-RL 3 or older. Pass the exported/policy.pt that the "
            "play command of its time writes."
        )
    role = "student" if "student_state_dict" in checkpoint.contents else "actor"
    # mjlab's config has every model's settings, with None for those that are not in use.
    settings = {key: value for key, value in cfg[role].items() if value is not None}
    if "rnn_type" not in settings:
        settings = {key: value for key, value in settings.items() if not key.startswith("rnn_")}
    classes = {str(value) for key, value in entries(settings) if key == "class_name"}
    task.require_trust(checkpoint, sorted(classes - _OWN_CLASSES))
    rows = [task.envs.num_envs]
    obs = TensorDict(task.first_obs, rows)
    groups = resolve_obs_groups(obs, cfg["obs_groups"], [role])
    model_class = resolve_callable(settings.pop("class_name"))
    model = model_class(obs, groups, role, task.num_actions, **settings).to(task.device).eval()
    model.load_state_dict(checkpoint.contents[f"{role}_state_dict"])
    limit = cfg.get("clip_actions")
    return LoadedPolicy(lambda obs: clipped(model(TensorDict(obs, rows)), limit), model.reset)
