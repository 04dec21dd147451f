"""What ``make_vec`` runs: check the keywords, build the task, convert it."""

import copy
import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import torch
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv

from gymvec_compat.arrays.transfer import CPU, resolve_device
from gymvec_compat.conversion import convert
from gymvec_compat.core.options import (
    OPTION_NAMES,
    Options,
    parse_count,
    parse_options,
    takes_keyword,
)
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
    seed = parse_single_seed(keywords.pop("seed", None))
    device = keywords.pop("device", None)
    device = None if device is None else resolve_device(device)

    if catalog := catalog_of(spec):
        env = _build_listed(catalog, spec, num_envs, device, seed, options, keywords)
    elif vector_creator is None and isaaclab.is_task(spec):
        env = _build_isaac_lab(spec, num_envs, device, seed, keywords)
    else:
        env = _build_other(spec, vector_creator, num_envs, device, seed, keywords)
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


def _build_isaac_lab(
    spec: EnvSpec,
    num_envs: int,
    device: torch.device | None,
    seed: int | None,
    keywords: dict[str, Any],
) -> Any:
    cfg, overrides = keywords.pop("cfg", None), keywords.pop("overrides", None)
    cfg = task_config(
        spec.id, num_envs=num_envs, device=device, seed=seed, cfg=cfg, overrides=overrides
    )
    check_can_start(spec.id, cfg)
    creator = _load(spec.entry_point)
    check_keywords(spec, keywords, creator)
    env = creator(cfg=cfg, **keywords)
    # Some tasks read their id from the spec that gym.make gives them.
    getattr(env, "unwrapped", env).spec = copy.deepcopy(spec)
    return env


def _build_listed(
    catalog: Catalog,
    spec: EnvSpec,
    num_envs: int,
    device: torch.device | None,
    seed: int | None,
    options: Options,
    keywords: dict[str, Any],
) -> Any:
    check_spelling(spec, keywords, catalog.keywords)
    if keywords.pop("overrides", None) is not None:
        raise _overrides_error(spec)
    cfg = copy.deepcopy(keywords.pop("cfg", None))
    size = num_envs if num_envs != 1 or cfg is None else None
    _seed_before_building(seed, device)
    return catalog.build(
        spec, Request(size, device, seed, cfg, options.max_episode_steps, keywords)
    )


def _build_other(
    spec: EnvSpec,
    vector_creator: Any,
    num_envs: int,
    device: torch.device | None,
    seed: int | None,
    keywords: dict[str, Any],
) -> Any:
    creator = _load(vector_creator or spec.entry_point)
    parameters = inspect.signature(creator).parameters
    check_keywords(spec, keywords, creator)
    if keywords.get("overrides") is not None and "overrides" not in parameters:
        raise _overrides_error(spec)

    cfg = None
    if keywords.get("cfg") is not None:
        cfg = keywords["cfg"] = copy.deepcopy(keywords["cfg"])
    wanted = {"num_envs": num_envs if num_envs != 1 or cfg is None else None}
    for name, value in (wanted | {"device": device and str(device), "seed": seed}).items():
        if value is None:
            continue
        if name in parameters:
            keywords[name] = value
        elif _set_in_config(cfg, name, value) or name == "seed":
            continue
        elif takes_keyword(creator, name):
            keywords[name] = value
        elif value not in (1, "cpu"):
            raise UnsupportedError(
                f"{spec.id} takes no {name}. Give its constructor that parameter. For a single "
                "env, use gymvec_compat.wrap(gym.make_vec(id, vectorization_mode='sync'))."
            )
    if "num_envs" in parameters and parameters["num_envs"].default is inspect.Parameter.empty:
        keywords.setdefault("num_envs", num_envs)
    _seed_before_building(seed, device)
    return creator(**keywords)


def _counts_steps_itself(vector_creator: Any) -> bool:
    """Such a source got the limit from ``make_vec`` before, and needs no row resets to apply it."""
    if vector_creator is None:
        return False
    return "max_episode_steps" in inspect.signature(_load(vector_creator)).parameters


def _overrides_error(spec: EnvSpec) -> ValueError:
    return ValueError(f"overrides are Isaac Lab's, and {spec.id} is not its task. Use keywords.")


def _seed_before_building(seed: int | None, device: torch.device | None) -> None:
    if seed is not None:
        seed_generators(
            seed, device or (resolve_device("cuda") if torch.cuda.is_available() else CPU)
        )


def _set_in_config(cfg: Any, name: str, value: Any) -> bool:
    """Set ``name`` where a config in Isaac Lab's style keeps it."""
    for owner in (cfg, getattr(cfg, "scene", None), getattr(cfg, "sim", None)):
        if hasattr(owner, name):
            setattr(owner, name, value)
            return True
    return False


def _load(entry_point: Any) -> Callable[..., Any]:
    return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
