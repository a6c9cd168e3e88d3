"""What a program can lean on. In a release's checkout, `python -m tests.interface MODULE...` prints it as JSON."""

import ast
import contextlib
import importlib
import inspect
import io
import json
import re
import sys
from unittest import mock

INSPECT = ["compare", "symmetry", "conventions", "export", "agreement", "play"]
SWEEP = ["laptop", "demo", "table1", "table2", "figure4", "grid", "find-alpha", "status"]
COMMANDS = {"xp_inspect": INSPECT, "xp_sweep": SWEEP, "hanabi_xp.analysis.cli": [], "hanabi_xp.sweep.cli": []}


def parameters(value):
    """As ["x", "y=1", "*", "z=2"]; None where there is no signature."""
    try:
        signature = inspect.signature(value.__init__ if hasattr(value, "__dataclass_fields__") else value)
    except (TypeError, ValueError):
        return None
    bare = signature.replace(
        parameters=[p.replace(annotation=p.empty) for p in signature.parameters.values()],
        return_annotation=signature.empty,
    )
    text = re.sub(r" at 0x\w+", "", str(bare))[1:-1]
    text = text.replace(", math=False, styles=())", ")")  # A default Look prints two fields that 765735f's lacks.
    return re.split(r", (?=[*/]|[a-z_]+\b)", text) if bare.parameters else []


def defined(body):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        if isinstance(node, ast.ClassDef):
            yield from (f"{node.name}.{part.name}" for part in node.body if isinstance(part, ast.FunctionDef))
        if isinstance(node, ast.Assign | ast.AnnAssign):
            yield from (n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))


def lookup(module, name):
    for part in name.split("."):
        module = getattr(module, part)
    return module


def flags(module, command):
    with mock.patch.object(sys, "argv", ["script", *command.split(), "--help"]), mock.patch("signal.signal"):
        with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
            module.main()
    return sorted(set(re.findall(r"--[a-z][a-z-]*[a-z]", text.getvalue())))


def record(name):
    module = importlib.import_module(name)
    names = [name for name in defined(ast.parse(inspect.getsource(module)).body) if hasattr(module, name.split(".")[0])]
    names = [name for name in names if not name.startswith("_")]
    commands = COMMANDS.get(name, [""]) if hasattr(module, "main") else []
    return {
        "names": {name: parameters(lookup(module, name)) for name in names if "__post_init__" not in name},
        "flags": {command: flags(module, command) for command in commands},
    }


if __name__ == "__main__":
    print(json.dumps({name: record(name) for name in sys.argv[1:]}))
