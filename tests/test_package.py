"""The public names, the layers, and what importing costs."""

import ast
import dataclasses
import enum
import inspect
import subprocess
import sys
from pathlib import Path

import avgbound_jax as ab

ROOT = Path(__file__).parents[1]
LAYERS = {
    "_extras": 0,
    "_progress": 0,
    "_types": 0,
    "_threads": 0,
    "_atomic": 0,
    "_axes": 0,
    "_cells": 0,
    "_dates": 0,
    "_doubts": 0,
    "_primitives": 1,
    "_bounds": 2,
    "_learners": 3,
    "_sweeps": 3,
}
LAYERS |= {"_certificates": 4, "_fitting": 5, "_files": 6, "models": 6, "plots": 6, "risks": 3}
LAYERS |= {"_cli": 7, "_api": 7}


def public():
    yield from ((name, getattr(ab, name)) for name in ab.__all__)
    for area in ("models", "plots", "risks"):
        module = getattr(ab, area)
        yield from ((f"{area}.{name}", getattr(module, name)) for name in module.__all__)


def signature(function):
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def members(name, kind):
    """The fields, properties and methods that a class of ours shows."""
    fields = [f.name for f in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    fields += getattr(
        kind, "_fields", list(kind.__members__) if issubclass(kind, enum.Enum) else []
    )
    if shown := [field for field in fields if not field.startswith("_")]:
        yield f"{name}: {' '.join(shown)}"
    for member, value in vars(kind).items():
        if isinstance(value, property) and member[0] != "_":
            yield f"{name}.{member}"
        elif inspect.isfunction(value) and member[0] != "_" and not member.startswith("set_"):
            yield f"{name}.{member}{signature(value)}"


def api_lines():
    for name, value in public():
        if inspect.isclass(value):
            yield name + (signature(value) if name.startswith("models.") else "")
            yield from members(name, value)
        else:
            yield name + signature(value)
            result = inspect.signature(value).return_annotation
            ours = getattr(result, "__module__", "").startswith("avgbound_jax")
            if ours and inspect.isclass(result) and result.__name__ not in ab.__all__:
                yield from members(f"{name}()", result)


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_names_and_signatures_are_pinned():
    assert list(api_lines()) == (ROOT / "tests" / "api.txt").read_text().splitlines()


def test_imports_point_down():
    for path in (ROOT / "avgbound_jax").rglob("*.py"):
        layer = LAYERS.get(path.relative_to(ROOT / "avgbound_jax").parts[0].removesuffix(".py"), 8)
        used = [name.split(".")[1] for name in imports(path) if name.startswith("avgbound_jax.")]
        assert all(LAYERS[name] <= layer for name in used if name != "__version__"), path


def test_verify_shares_no_numerics_with_the_search():
    certificates = ROOT / "avgbound_jax" / "_certificates"
    data = {
        f"avgbound_jax._bounds.risk.{x}" for x in ("ERROR", "LEAD_SLACK", "Label", "checked_risk")
    }
    for path in certificates.glob("audit/*.py"):
        for name in set(imports(path)) - data:
            parts = set(name.replace("_bounds.shares", "shares").split("."))
            assert not {"methods", "numerics", "search", "_primitives", "_bounds", "jax"} & parts


def test_experiments_use_public_names_only():
    for path in (ROOT / "experiments").glob("*.py"):
        assert not any(name.startswith("avgbound_jax._") for name in imports(path)), path


def test_importing_loads_no_extra_and_changes_no_setting():
    script = """
import sys
import avgbound_jax as ab
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
from avgbound_jax import *
assert before.items() <= jax.config.values.items()
assert not {"matplotlib", "pandas", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
