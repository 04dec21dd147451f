"""An import-linter contract. Its own ones see modules, but not the names taken from them."""

import ast
from importlib.util import find_spec
from pathlib import Path

from importlinter import Contract, ContractCheck, output


class NoPrivateImports(Contract):
    def check(self, graph, verbose):
        (package,) = self.session_options["root_packages"]
        root = Path(find_spec(package).origin).parent
        found = [
            f"{path.relative_to(root)}:{node.lineno} imports {name}"
            for path in sorted(root.rglob("*.py"))
            for node in ast.walk(ast.parse(path.read_bytes()))
            for name in _imported(node)
            if name.startswith(f"{package}.") and any(map(_is_private, name.split(".")))
        ]
        return ContractCheck(kept=not found, metadata={"found": found})

    def render_broken_contract(self, check):
        for line in check.metadata["found"]:
            output.print_error(line)


def _imported(node):
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def _is_private(name):
    return name.startswith("_") and not name.endswith("__")
