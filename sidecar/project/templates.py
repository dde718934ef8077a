"""Render the built-in Jinja2 templates, or the user's overrides of them."""

from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path

from msgspec import Struct
lazy from jinja2 import StrictUndefined, Template
lazy from jinja2.sandbox import SandboxedEnvironment

from bayes.hashing import compute_digest
from sidecar.core import filesystem
from sidecar.core.errors import SidecarError
from sidecar.project.directory import PACKAGE_TEMPLATES_DIRECTORY, TEMPLATES_DIRECTORY

TEMPLATE_NAMES = ("SKILL.md.j2", "terse.md.j2", "SOP.md.j2", "block.md.j2")


class TemplateRenderer(Struct, frozen=True):
    """A renderer that caches its output.

    Importing Jinja2 takes longer than all the other work of a wrapped run.
    """

    overrides: dict[str, bytes]  # template sources, by name
    cache_result: Callable[[str, Callable[[], bytes]], bytes]  # (key, compute) -> value

    def render_cached(self, name: str, /, **context: object) -> str:
        """Render the template `name` with `context`, or return the cached result."""
        override = self.overrides.get(name)
        if name == "terse.md.j2":
            override = override or self.overrides.get("SKILL.md.j2")
        source = _read_builtin_template(name) if override is None else override
        key = compute_digest(source, context)
        output = self.cache_result(key, lambda: render_template(name, override, **context).encode())
        return output.decode()

    def list_sources(self) -> list[str]:
        """Return the source of every template from which an offer may have been rendered."""
        sources = [*map(_read_builtin_template, TEMPLATE_NAMES), *self.overrides.values()]
        return [source.decode("utf-8-sig", "replace") for source in sources]


def load_template_overrides(root: Path) -> dict[str, bytes]:
    """Return the sources in .ba/templates, by name. Reject a name that is not a template's."""
    names = sorted(path.name for path in (root / TEMPLATES_DIRECTORY).glob("*.j2"))
    for name in names:
        if name not in TEMPLATE_NAMES:
            raise SidecarError(
                f"{TEMPLATES_DIRECTORY}/{name}: not a template; "
                f"the names are {', '.join(TEMPLATE_NAMES)}"
            )
    return {
        name: filesystem.resolve_project_path(root, f"{TEMPLATES_DIRECTORY}/{name}").read_bytes()
        for name in names
    }


def render_template(name: str, override: bytes | None, /, **context: object) -> str:
    """Render the source `override` with `context`, or the built-in template `name` if None."""
    if override is None:
        return _compile_template(_read_builtin_template(name)).render(context).strip()
    try:
        return _compile_template(override).render(context).strip()
    except Exception as error:  # noqa: BLE001 - a template is a program, and can raise anything
        line_suffix = f":{error.lineno}" if hasattr(error, "lineno") else ""
        raise SidecarError(f"{TEMPLATES_DIRECTORY}/{name}{line_suffix}: {error}") from None


@cache
def _read_builtin_template(name: str) -> bytes:
    return (PACKAGE_TEMPLATES_DIRECTORY / name).read_bytes()


@lru_cache(maxsize=16)
def _compile_template(source: bytes) -> Template:
    # Sandboxed, since an override may come from a cloned repository.
    environment = SandboxedEnvironment(
        undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(source.decode("utf-8-sig"))
