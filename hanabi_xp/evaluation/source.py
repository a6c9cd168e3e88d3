"""Run a trainer or a partner file as a module."""

import ast
import importlib.metadata
import importlib.util
import re
import sys
import types
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from hanabi_xp.checkpoint import digest
from hanabi_xp.errors import UserError

SCRIPTS = Path(__file__).resolve().parents[2]  # where the built-in scripts are, in a checkout and when installed
HELPERS: set[str] = set()  # the modules that were imported for a file that we ran, and not by the user


@cache
def run_source(source: str, path: Path) -> types.ModuleType:
    """Once for each source. That suits a trainer, whose weights come from elsewhere."""
    return run_afresh(source, path)


def run_afresh(source: str, path: Path) -> types.ModuleType:
    """The file and its helpers run again, so whatever they load is as it is now."""
    for name, file in helpers(source, path, set()):
        if name not in sys.modules:
            HELPERS.add(name)
        elif name in HELPERS and getattr(sys.modules[name], "__file__", None) == str(file):
            del sys.modules[name]
            package, _, last = name.rpartition(".")
            if package in sys.modules:  # Or `from package import helper` would still find it.
                vars(sys.modules[package]).pop(last, None)
    module = types.ModuleType(f"policy_{digest([source, str(path)])[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # Dataclasses look their module up.
    if str(path.parent) not in sys.path:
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


@cache
def libraries(folder: Path) -> set[str]:
    """The names that are no helpers of a file in this folder: all that pip installed there, and this package."""
    names = {"hanabi_xp"}  # A trainer in another clone is meant to use the copy that is running.
    for library in importlib.metadata.distributions(path=[str(folder)]):
        installed_files = library.read_text("RECORD") or ""
        names.update(re.findall(r"(?m)^\w+", installed_files))
    return names


def module_file(stem: Path) -> Path | None:
    for file in (stem / "__init__.py", Path(f"{stem}.py")):
        if file.is_file():
            return file
    return None


def file_imported_as(name: str) -> Path | None:
    """The file that `import name` would run. Finding it runs none."""
    top, *inner = name.split(".")
    spec = importlib.util.find_spec(top)
    if spec is None:
        return None
    if not inner:
        return Path(spec.origin) if spec.has_location and spec.origin else None
    for folder in spec.submodule_search_locations or []:
        if file := module_file(Path(folder, *inner)):
            return file
    return None


def helpers(source: str | bytes, path: Path, seen: set[str]) -> Iterator[tuple[str, Path]]:
    """The modules in the file's own folder that it imports, and that those import, each with its file."""
    for name in imported_names(source):
        parts = name.split(".")
        file = module_file(path.parent.joinpath(*parts))
        if file and name not in seen and parts[0] not in libraries(path.parent):
            seen.add(name)
            yield name, file
            yield from helpers(file.read_bytes(), path, seen)


def require_own_neighbours(source: str | bytes, path: Path, seen: set[str]) -> None:
    """Python has one module to a name, so of two files' helpers with one name, both would get the first."""
    for name, own in helpers(source, path, seen):
        text = own.read_bytes()
        taken = file_imported_as(name) or own
        # An identical copy will do, unless it finds other files by its own place.
        if not taken.samefile(own) and (taken.read_bytes() != text or b"__file__" in text):
            raise UserError(f"{path} imports {name}, and would get {taken} in place of {own}: rename one of them")
