"""A program's code: its file, and the helper files that it imports. Comments and blank lines are no part of it."""

import ast
import hashlib
import importlib.metadata
import io
import re
import sys
import tokenize
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from hanabi_xp.checkpoint import Meta, digest
from hanabi_xp.errors import require

# These are no helpers even where they lie beside the script, or in a checkout on PYTHONPATH.
NO_HELPERS = {*"hanabi_xp jax jaxmarl flax optax numpy tqdm wandb".split(), *sys.stdlib_module_names}


class Code(NamedTuple):
    source: str
    helpers: dict[str, str]  # each text, by a path such as lib/net.py for `import lib.net`

    @classmethod
    def read(cls, path: Path) -> Self:
        """Of a file that is being run, so that sys.path is as it has set it."""
        return cls(text_of(path), {name: text_of(file) for name, file in helper_files(path).items()})

    @classmethod
    def stored(cls, meta: Meta) -> Self:
        return cls(meta.get("source", ""), meta.get("helpers", {}))

    @property
    def hash(self) -> str:
        own = hashlib.sha256(bare(self.source).encode()).hexdigest()
        return digest([own, {name: bare(text) for name, text in self.helpers.items()}]) if self.helpers else own

    def edits_since(self, saved: Meta) -> list[str]:
        """The files that differ from a checkpoint's. One from before helpers were stored can speak only of its own."""
        script = f"{saved['script']}.py"
        now = self.helpers | {script: self.source}
        then = saved.get("helpers", self.helpers) | {script: saved["source"]}
        return [name for name in now | then if bare(now.get(name, "")) != bare(then.get(name, ""))]

    def write(self, path: Path) -> None:
        """To new files: the source as `path`, and its helpers beside it."""
        for name in self.helpers:
            require(re.fullmatch(r"(\w+/)*\w+\.py", name), f"{name!r} is no name for a helper file")
        files = {path.parent / name: text for name, text in self.helpers.items()} | {path: self.source}
        for file in files:
            require(not file.exists(), f"{file} exists already: choose another folder")
        for file, text in files.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")


def text_of(path: Path) -> str:
    with tokenize.open(path) as file:
        return file.read()


@cache
def bare(source: str) -> str:
    """Without comments and blank lines."""
    lines = source.removeprefix("\ufeff").split("\n")
    blank = set()
    try:
        for token in list(tokenize.generate_tokens(io.StringIO("\n".join(lines)).readline)):
            row, column = token.start
            if token.type in (tokenize.COMMENT, tokenize.NL, tokenize.NEWLINE):
                lines[row - 1] = lines[row - 1][:column].rstrip()
                if not lines[row - 1]:
                    blank.add(row)
    except (tokenize.TokenError, SyntaxError):
        return source
    return "\n".join(line for row, line in enumerate(lines, 1) if row not in blank).rstrip() + "\n"


@cache
def imported_names(source: str, package: str = "") -> list[str]:
    """Anywhere in the source, inside functions too. Relative imports start from `package`."""
    found = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names):
                found += [alias.name for alias in names]
            case ast.ImportFrom(module, names, level):
                above = package.rsplit(".", level - 1)[0] if level else ""
                found += [".".join(filter(None, [above, module, alias.name])) for alias in names]
            case ast.Call(function, [ast.Constant(str(name)), *_]) if "import" in ast.unparse(function):
                found.append(name)
    return [name.rsplit(".", cut)[0] for name in found for cut in range(name.count("."), -1, -1)]


@cache
def editable_libraries() -> set[str]:
    libraries = [x for x in importlib.metadata.distributions() if "editable" in (x.read_text("direct_url.json") or "")]
    owners = importlib.metadata.packages_distributions()
    return {name for name, some in owners.items() if any(library.name in some for library in libraries)}


def is_library(name: str, root: Path, beside_the_script: bool) -> bool:
    """Whether pip installed it. A file beside the script may have the name of a library that is elsewhere."""
    if root.name.endswith("-packages"):
        return True
    if not beside_the_script and name in editable_libraries():
        return True
    records = (library.read_text("RECORD") or "" for library in importlib.metadata.distributions(path=[str(root)]))
    return any(re.search(rf"(?m)^{name}\b", record) for record in records)


def candidates(name: str) -> Iterator[tuple[Path, str]]:
    """Where `import name` looks, in its order -> (a folder of sys.path, a file below it)."""
    for root in sys.path:
        for ending in ("/__init__.py", ".py"):
            yield Path(root).absolute(), name.replace(".", "/") + ending


def helper_files(path: Path) -> dict[str, Path]:
    """What the file imports, and what that imports, but for libraries. None of it is run."""
    found: dict[str, Path] = {}
    names = list(imported_names(text_of(path)))
    for name in names:  # The list grows.
        top = name.partition(".")[0]
        if top in NO_HELPERS or not re.fullmatch(r"\w+(\.\w+)*", name):
            continue
        root, file = next(((root, file) for root, file in candidates(name) if (root / file).is_file()), (None, ""))
        if root and file not in found and not is_library(top, root, root.resolve() == path.resolve().parent):
            found[file] = root / file
            names += imported_names(text_of(root / file), file.rpartition("/")[0].replace("/", "."))
    return found
