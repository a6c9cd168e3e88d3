"""Run a trainer or a partner file as a module, in surroundings of its own."""

import contextlib
import importlib.machinery
import itertools
import os
import random
import sys
import types
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hanabi_xp.errors import UserError
from hanabi_xp.training.code import Code, helper_files, text_of

SCRIPTS = Path(__file__).resolve().parents[2]  # where the built-in scripts are, in a checkout and when installed
NUMBERS = itertools.count()
TRAINERS: dict[Path, "Program"] = {}


class Program:
    """A file that has been run. Its working folder, sys.path, sys.argv and helper modules are its own.

    So an agent may change them, and two agents may each have a `utils.py`. Call its code `inside()`.
    """

    def __init__(self, path: Path, is_stored: bool = False, more_folders: tuple[Path, ...] = ()) -> None:
        self.path = path
        self.is_stored = is_stored
        self.working_folder = os.getcwd()
        self.search = [str(path.parent), *map(str, more_folders), *sys.path]
        self.is_inside = False
        self.helpers: dict[str, types.ModuleType] = {}
        self.names: set[str] = set()
        self.module = types.ModuleType(f"policy_{next(NUMBERS)}")
        self.module.__file__ = str(path)
        sys.modules[self.module.__name__] = self.module  # Dataclasses look their module up.
        program = compile(text_of(path), path, "exec")
        with self.inside():
            names = self.helper_names()
        self.names = set(names)
        with self.inside(), seeded(0):
            callers = dict(sys.modules)
            try:
                exec(program, self.module.__dict__)
            finally:  # It may have added to sys.path, and the wrong module may be why it failed.
                for name, file in self.helper_names().items():
                    if name not in callers:
                        self.names.add(name)
                    elif (taken := getattr(callers[name], "__file__", None)) and Path(taken) != file:
                        raise UserError(f"{path} imports {name}, and would get {taken} in place of {file}: rename one")
            self.code = Code.read(path)
        if str(path.parent) not in sys.path and self.names and not is_stored:
            sys.path.append(str(path.parent))  # for a callback that runs from the user's own jitted code

    def helper_names(self) -> dict[str, Path]:
        """Of its helpers, or of the packages that hold them."""
        files = reversed(helper_files(self.path).items())
        return {name.partition("/")[0].removesuffix(".py"): file for name, file in files}

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        """For Python's imports: a stored helper wins over a file of today, wherever the source points sys.path."""
        is_own = self.is_stored and name in self.names
        return importlib.machinery.PathFinder.find_spec(name, [str(self.path.parent)]) if is_own else None

    def take_modules(self) -> dict[str, types.ModuleType]:
        names = [name for name in list(sys.modules) if name.partition(".")[0] in self.names] if self.names else []
        return {name: sys.modules.pop(name) for name in names}

    @contextlib.contextmanager
    def inside(self) -> Iterator[None]:
        if self.is_inside:
            yield
            return
        self.is_inside = True
        outer = sys.path, sys.argv
        others = self.take_modules()
        sys.modules.update(self.helpers)
        sys.meta_path.insert(0, self)
        sys.path, sys.argv = self.search, [str(self.path)]
        with contextlib.chdir(self.working_folder):
            try:
                yield
            finally:
                self.working_folder, self.search = os.getcwd(), sys.path
                sys.path, sys.argv = outer
                sys.meta_path.remove(self)
                self.helpers = self.take_modules()
                sys.modules.update(others)
                self.is_inside = False


def run_trainer(path: Path, is_stored: bool = False, more_folders: tuple[Path, ...] = ()) -> Program:
    """Again only if its code has changed. That suits a trainer, whose weights come from elsewhere."""
    if (program := TRAINERS.get(path)) and not more_folders:
        program.working_folder = os.getcwd()
        with program.inside():
            if is_stored or Code.read(path) == program.code:
                return program
    TRAINERS[path] = Program(path, is_stored, more_folders)
    return TRAINERS[path]


@contextlib.contextmanager
def seeded(*numbers: int) -> Iterator[None]:
    """Python's and numpy's global generators, which an agent may draw from. The caller's states come back."""
    pythons, numpys = random.getstate(), np.random.get_state()
    random.seed(str(numbers))
    np.random.seed(numbers)
    try:
        yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)
