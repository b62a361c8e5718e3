"""MkDocs hooks that add the README as the home page, and an API reference of every public name."""

import inspect
import re
from pathlib import Path
from typing import Any

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import avgbound_jax as ab

ROOT = Path(__file__).parents[1]

TOPICS = [
    "certificates",
    "risks",
    "bounds",
    "compression",
    "posteriors",
    "learners",
    "primitives",
    "sweeps",
    "tables",
    "models",
    "plots",
]


class Tidy(griffe.Extension):
    """Adjusts what mkdocstrings reads from the source."""

    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        """Drops the entry of a field that its class's docstring already describes."""
        for name in re.findall(r"(?m)^    (\w+):", cls.docstring.value if cls.docstring else ""):
            if name in cls.members and "property" not in cls[name].labels:
                del cls[name]

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Marks doctests as code, since Markdown would read >>> as a quotation."""
        if obj.docstring:
            text = obj.docstring.value
            obj.docstring.value = re.sub(r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", text)


def reference(topic: str) -> str:
    """A topic's page: each public name, followed by the record that it returns if that has none."""
    module = getattr(ab, topic)
    listed = [getattr(getattr(ab, t), name) for t in TOPICS for name in getattr(ab, t).__all__]
    blocks = [f"# `ab.{topic}`", module.__doc__]
    for name in module.__all__:
        blocks.append(f"::: {module.__name__}.{name}")
        result = getattr(getattr(module, name), "__annotations__", {}).get("return")
        if inspect.isclass(result) and "avgbound_jax" in result.__module__ and result not in listed:
            listed.append(result)
            blocks.append(f"::: {result.__module__}.{result.__name__}")
    return "\n\n".join(blocks)


def on_config(config: MkDocsConfig) -> None:
    (section,) = (entry["API reference"] for entry in config.nav if "API reference" in entry)
    section[1:] = [{topic: f"api/{topic}.md"} for topic in TOPICS]


def on_files(files: Files, config: MkDocsConfig) -> None:
    pages = {f"api/{topic}.md": reference(topic) for topic in TOPICS}
    pages["index.md"] = (ROOT / "README.md").read_text("utf-8").replace("](docs/", "](")
    pages["CITATION.cff"] = (ROOT / "CITATION.cff").read_text("utf-8")
    for path, text in pages.items():
        files.append(File.generated(config, path, content=text))
