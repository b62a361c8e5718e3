"""The public names, the layers, and what importing costs."""

import ast
import dataclasses
import enum
import graphlib
import inspect
import subprocess
import sys
from pathlib import Path

import avgbound_jax as ab

ROOT = Path(__file__).parents[1]
LAYERS = [
    ["_support", "_types", "_text", "_arrays", "_doubts", "risks"],
    ["primitives"],
    ["bounds"],
    ["compression", "learners", "posteriors", "sweeps"],
    ["certificates"],
    ["tables", "plots"],
    ["models"],
    ["_cli", "__main__", "__init__"],
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
TOPICS = [name for name in DEPTH if not name.startswith("_")]
SHOWN = {
    "LinearVotes": ("features signs", "n_rows n_features error fingerprint"),
    "Votes": ("n_classes heldout", "n_rows n_voters n_groups error margins outputs fingerprint"),
}


def public():
    yield from ((name, getattr(ab, name)) for name in ab.__all__)
    for topic in sorted(TOPICS):
        module = getattr(ab, topic)
        names = (x for x in module.__all__ if getattr(module, x) is not getattr(ab, x, None))
        yield from ((f"{topic}.{name}", getattr(module, name)) for name in names)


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


def released(name, lines):
    """The other members of votes are the seam that the methods use, and may change."""
    if name not in SHOWN:
        yield from lines
        return
    kind, (fields, others) = getattr(ab, name), (names.split() for names in SHOWN[name])
    assert set(fields) <= {field.name for field in dataclasses.fields(kind)}
    yield f"{name}: {' '.join(fields)}"
    for member in others:
        value = getattr(kind, member)
        yield f"{name}.{member}{signature(value) if callable(value) else ''}"


def api_lines():
    for name, value in public():
        if inspect.isclass(value):
            yield name + (signature(value) if name.startswith("models.") else "")
            yield from released(name, members(name, value))
        else:
            yield name + signature(value)
            result = inspect.signature(value).return_annotation
            ours = getattr(result, "__module__", "").startswith("avgbound_jax")
            if ours and inspect.isclass(result) and result not in dict(public()).values():
                yield from members(f"{name}()", result)


def imports(path, nodes=ast.walk):
    for node in nodes(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_names_and_signatures_are_pinned():
    assert list(api_lines()) == (ROOT / "tests" / "api.txt").read_text().splitlines()


def test_each_topic_shows_its_names_and_the_root_has_the_same_objects():
    assert set(TOPICS) <= set(dir(ab))
    at_root = set()
    for module in (getattr(ab, topic) for topic in TOPICS):
        assert set(module.__all__) <= set(dir(module))
        assert not any(inspect.ismodule(getattr(module, name)) for name in module.__all__)
        at_root |= {x for x in module.__all__ if getattr(module, x) is getattr(ab, x, None)}
    assert at_root == set(ab.__all__)


def test_type_checkers_see_the_names_that_each_topic_loads():
    for topic in TOPICS:
        module = getattr(ab, topic)
        if hasattr(module, "lazy_loader"):
            seen = set(imports(Path(module.__file__).with_suffix(".pyi")))
            loaded = {f"{getattr(module, name).__module__}.{name}" for name in module.__all__}
            assert loaded == {f"{module.__name__}.{name}" for name in seen}


def test_imports_point_down():
    for path in (ROOT / "avgbound_jax").rglob("*.py"):
        depth = DEPTH[path.relative_to(ROOT / "avgbound_jax").parts[0].removesuffix(".py")]
        used = [name.split(".")[1] for name in imports(path) if name.startswith("avgbound_jax.")]
        assert all(DEPTH[name] <= depth for name in used if name != "__version__"), path


def test_no_imports_form_a_circle_even_inside_functions():
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "avgbound_jax").rglob("*.py")
    }
    graph = {
        module: {name if name in paths else name.rpartition(".")[0] for name in imports(path)}
        for module, path in paths.items()
    }
    assert "avgbound_jax.certificates.methods.linear" in graph["avgbound_jax.certificates.methods"]
    graphlib.TopologicalSorter(graph).prepare()


def test_no_module_needs_a_private_part_of_another_package_to_load():
    for path in (ROOT / "avgbound_jax").rglob("*.py"):
        for name in imports(path, lambda module: module.body):
            assert name.startswith("avgbound_jax") or "._" not in name, (path, name)


def test_verify_shares_no_numerics_with_the_search():
    paths = list((ROOT / "avgbound_jax" / "certificates" / "audit").glob("*.py"))
    assert len(paths) > 1
    for name in {name for path in paths for name in imports(path)}:
        parts = set(name.replace("bounds.shares", "shares").split("."))
        assert not {"methods", "numerics", "search", "primitives", "bounds", "jax"} & parts, name
        assert not name.endswith(("risks.combined", "risks.rates_of"))


def test_experiments_use_public_names_only():
    known = {f"avgbound_jax.{name}" for name in [*TOPICS, *dict(public())]}
    for path in (ROOT / "experiments").glob("*.py"):
        assert {name for name in imports(path) if name.startswith("avgbound_jax.")} <= known, path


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


if __name__ == "__main__":  # Prints the text of api.txt.
    sys.stdout.writelines(f"{line}\n" for line in api_lines())
