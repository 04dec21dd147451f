"""What ``make_vec`` runs: check the keywords, build the task, convert it."""

import copy
import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import torch
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv

from gymvec_compat.arrays.transfer import resolve_device
from gymvec_compat.conversion import convert
from gymvec_compat.core.options import OPTION_NAMES, parse_count, parse_options, takes_keyword
from gymvec_compat.core.reset_arguments import parse_single_seed
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.registration.catalogs import Catalog, Request, catalog_of
from gymvec_compat.registration.keywords import check_keywords, check_spelling
from gymvec_compat.simulators import isaaclab
from gymvec_compat.simulators.isaaclab.config import check_can_start, task_config
from gymvec_compat.simulators.registry import close_unconverted
from gymvec_compat.state.hooks import outside_inference_mode
from gymvec_compat.state.rng import seed_generators

_MOST_ENVS = 10_000_000


@outside_inference_mode
def make_vector_env(
    spec: EnvSpec, vector_creator: Any, /, num_envs: int = 1, **keywords: Any
) -> VectorEnv[Any, Any, Any]:
    options = parse_options({name: keywords.pop(name) for name in OPTION_NAMES if name in keywords})
    if options.max_episode_steps and _counts_steps_itself(vector_creator):
        keywords["max_episode_steps"] = options.max_episode_steps
        options = dataclasses.replace(options, max_episode_steps=None)
    num_envs = parse_count("num_envs", num_envs, _MOST_ENVS)
    device, cfg = keywords.pop("device", None), keywords.pop("cfg", None)
    request = Request(
        # Gymnasium passes 1 when num_envs is omitted, so 1 gives way to a config's size.
        num_envs=num_envs if num_envs != 1 or cfg is None else None,
        device=None if device is None else resolve_device(device),
        seed=parse_single_seed(keywords.pop("seed", None)),
        cfg=copy.deepcopy(cfg),
        max_episode_steps=options.max_episode_steps,
        keywords=keywords,
    )
    if catalog := catalog_of(spec):
        env = _build_listed(catalog, spec, request)
    elif vector_creator is None and isaaclab.is_task(spec):
        env = _build_isaac_lab(spec, request)
    else:
        env = _build_other(spec, load_creator(vector_creator or spec.entry_point), request)
    try:
        envs = convert(env, options)
        if num_envs not in (1, envs.num_envs):
            raise ValueError(
                f"{spec.id} made {envs.num_envs} rows, not num_envs={num_envs}. Have its "
                "constructor use num_envs."
            )
    except BaseException:
        # The caller never gets the env, and Isaac Lab allows no second one while it lives.
        close_unconverted(env)
        raise
    return envs


def _build_isaac_lab(spec: EnvSpec, request: Request) -> Any:
    cfg = task_config(
        spec.id,
        num_envs=request.num_envs or 1,
        device=request.device,
        seed=request.seed,
        cfg=request.cfg,
        overrides=request.keywords.pop("overrides", None),
    )
    check_can_start(spec.id, cfg)
    creator = load_creator(spec.entry_point)
    check_keywords(spec, request.keywords, creator)
    env = creator(cfg=cfg, **request.keywords)
    # Some tasks read their id from the spec that gym.make gives them.
    getattr(env, "unwrapped", env).spec = copy.deepcopy(spec)
    return env


def _build_listed(catalog: Catalog, spec: EnvSpec, request: Request) -> Any:
    check_spelling(spec, request.keywords, catalog.keywords)
    if request.keywords.pop("overrides", None) is not None:
        raise _overrides_error(spec)
    _seed_before_building(request)
    return catalog.build(spec, request)


def _build_other(spec: EnvSpec, creator: Callable[..., Any], request: Request) -> Any:
    keywords, parameters = request.keywords, inspect.signature(creator).parameters
    check_keywords(spec, keywords, creator)
    if keywords.get("overrides") is not None and "overrides" not in parameters:
        raise _overrides_error(spec)

    device = request.device and str(request.device)
    wanted = {"num_envs": request.num_envs, "device": device, "seed": request.seed}
    for name, value in wanted.items():
        if value is None:
            continue
        if name in parameters:
            keywords[name] = value
        elif _set_in_config(request.cfg, name, value) or name == "seed":
            continue
        elif takes_keyword(creator, name):
            keywords[name] = value
        elif value not in (1, "cpu"):
            raise UnsupportedError(
                f"{spec.id} takes no {name}. Give its constructor that parameter. For a single "
                "env, use gymvec_compat.wrap(gym.make_vec(id, vectorization_mode='sync'))."
            )
    required = [name for name, each in parameters.items() if each.default is each.empty]
    if "num_envs" in required:
        keywords.setdefault("num_envs", 1)
    if "cfg" in required or request.cfg is not None:
        keywords["cfg"] = request.cfg
    _seed_before_building(request)
    return creator(**keywords)


def _counts_steps_itself(vector_creator: Any) -> bool:
    """Such a source got the limit from ``make_vec`` before, and needs no row resets to apply it."""
    if vector_creator is None:
        return False
    return "max_episode_steps" in inspect.signature(load_creator(vector_creator)).parameters


def _overrides_error(spec: EnvSpec) -> ValueError:
    return ValueError(f"overrides are Isaac Lab's, and {spec.id} is not its task. Use keywords.")


def _seed_before_building(request: Request) -> None:
    if request.seed is not None:
        default = "cuda" if torch.cuda.is_available() else "cpu"
        seed_generators(request.seed, request.device or resolve_device(default))


def _set_in_config(cfg: Any, name: str, value: Any) -> bool:
    """Set ``name`` where a config in Isaac Lab's style keeps it."""
    for owner in (cfg, getattr(cfg, "scene", None), getattr(cfg, "sim", None)):
        if hasattr(owner, name):
            setattr(owner, name, value)
            return True
    return False


def load_creator(entry_point: Any) -> Callable[..., Any]:
    return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
