"""Run a trainer or a partner file as a module."""

import ast
import importlib.util
import sys
import types
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from hanabi_xp.checkpoint import digest
from hanabi_xp.errors import Refusal

SCRIPTS = Path(__file__).resolve().parents[2]  # where the built-in scripts are, in a checkout and when installed


@cache
def run_source(source: str, path: Path) -> types.ModuleType:
    module = types.ModuleType(f"policy_{digest([source, str(path)])[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # Dataclasses look their module up.
    sys.path.append(str(path.parent))  # A partner may import its neighbours.
    code = compile(source, path, "exec")
    try:
        exec(code, module.__dict__)
    finally:  # Afterwards, since it may set sys.path itself; and the wrong neighbour may be why it failed.
        require_own_neighbours(source, path, set())
    return module


def imported_names(source: str | bytes) -> Iterator[str]:
    """Anywhere in the source, inside functions too."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(str(module), names, 0):
                yield from [module, *(f"{module}.{alias.name}" for alias in names)]
            case ast.Call(function, [ast.Constant(str(name)), *_]) if "import" in ast.unparse(function):
                yield name


def require_own_neighbours(source: str | bytes, path: Path, seen: set[str]) -> None:
    """Python has one module to a name, so of two files' neighbours with one name, both would get the first."""
    for name in imported_names(source):
        stem = path.parent.joinpath(*name.split("."))
        own = next((file for file in (stem / "__init__.py", Path(f"{stem}.py")) if file.is_file()), None)
        if not own or name in seen:
            continue
        seen.add(name)
        spec, text = importlib.util.find_spec(name), own.read_bytes()
        taken = Path(spec.origin) if spec and spec.has_location and spec.origin else own
        if not taken.samefile(own) and (taken.read_bytes() != text or b"__file__" in text):
            raise Refusal(f"{path} imports {name}, and would get {taken} in place of {own}: rename one of them")
        require_own_neighbours(text, path, seen)
