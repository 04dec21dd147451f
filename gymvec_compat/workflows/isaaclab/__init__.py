"""``isaaclab train`` and ``play``. Their own code runs, with a few of its names bound to ours."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any

from gymvec_compat.core.options import add_approximate_argument
from gymvec_compat.errors import UnsupportedError
from gymvec_compat.state.hooks import Hooks
from gymvec_compat.trainers.common import needs_extra
from gymvec_compat.workflows.isaaclab.cpu_ranks import ranks_on_cpus
from gymvec_compat.workflows.isaaclab.libraries import LIBRARIES
from gymvec_compat.workflows.isaaclab.off_policy import OFF_POLICY
from gymvec_compat.workflows.isaaclab.run_folder import shared_timestamp

_AUTO = "gymvec_compat.auto:"


def run(action: str, argv: Sequence[str]) -> int:
    """``action`` is ``"train"`` or ``"play"``. Returns the exit status."""
    if find_spec("isaaclab_rl") is None or find_spec("isaaclab_rl.entrypoints") is None:
        raise UnsupportedError(
            f"gymvec-compat {action} needs Isaac Lab 3.0 or mjlab. On Python 3.12, install this "
            "package with one of them and a trainer: pip install '.[isaaclab,rsl-rl]'."
        )
    from isaaclab_rl.entrypoints import dispatch

    run_stock = dispatch._run_backend
    parser = argparse.ArgumentParser(f"gymvec-compat {action}", add_help=False, allow_abbrev=False)
    add_approximate_argument(parser)
    own, argv = parser.parse_known_args(argv)

    def run_backend(module_name: str, arguments: list[str]) -> Any:
        library = module_name.rpartition(".")[2].removeprefix(f"{action}_")
        if library not in LIBRARIES:
            raise UnsupportedError(
                f"{library} is not served, only {', '.join(LIBRARIES)}. Run `isaaclab {action}` "
                "with the same arguments."
            )
        with ExitStack() as stack:
            stack.enter_context(ranks_on_cpus(library, arguments))
            with needs_extra(library.replace("_", "-")):
                backend = importlib.import_module(module_name)
            training = None
            if action == "play":
                print("gymvec-compat: nothing is learnt here, so the env is the stock one.")
            else:
                arguments = [*stack.enter_context(shared_timestamp(arguments)), *arguments]
                training = LIBRARIES[library](backend, own.approximate)
                stack.enter_context(training.replacing(*training.replaced))
            if library in OFF_POLICY:
                off_policy = OFF_POLICY[library](backend, training, stack)
                stack.enter_context(off_policy.replacing(*off_policy.replaced))
            try:
                return run_stock(module_name, arguments)
            except UnsupportedError as error:
                if library in OFF_POLICY and off_policy.is_chosen:
                    raise
                raise UnsupportedError(
                    f"{error}\n`isaaclab {action}` takes the same arguments, and runs without "
                    "final observations."
                ) from error

    # Under our command the prefix has nothing to add, and SB3 would put it in a folder's name.
    argv = [each.replace(_AUTO, "") for each in argv]
    with Hooks([(dispatch, "_run_backend", run_backend), (sys, "argv", [sys.argv[0], *argv])]):
        return int(dispatch.run_cli(action, argv))
