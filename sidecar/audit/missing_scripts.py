"""Find the package scripts, make targets and other tasks that no manifest defines."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from functools import cache
from pathlib import Path

from msgspec import Struct

from sidecar.audit.claims import Command, LocatedClaim
from sidecar.audit.finding import Finding
from sidecar.audit.project_tree import ProjectTree

_NAME = r"(?P<name>[A-Za-z][\w:.-]*\w)(?: |$)"
_WORKSPACE_OPTIONS = (
    r"(?:(?:--filter|-F|-C|--dir|--cwd|--prefix|--workspace|workspace)[ =]\S+ |-r |--recursive )*"
)
_PLACEHOLDER_PATTERN = re.compile(
    r"(?i)^(?:my|foo|xx)|^(?:script|task|target|command|name|sure)s?$"
)


class _TaskRunner(Struct, frozen=True):
    """A program that runs the tasks that a manifest defines."""

    noun: str
    command_pattern: str  # its group `name` is the task
    manifest_pattern: str  # matches the end of a path
    parse_names: Callable[[Path], set[str] | None]  # None if the names cannot be listed


def _parse_package_scripts(path: Path) -> set[str]:
    """Return the scripts of a package.json, and its dependencies, which may be programs."""
    manifest = json.loads(path.read_bytes())
    keys = ("scripts", "dependencies", "devDependencies")
    return {name for key in keys for name in manifest.get(key) or ()}


def _parse_make_targets(path: Path) -> set[str] | None:
    text = path.read_text(errors="replace")
    rules = re.findall(r"(?m)^([^\s#:=][^#:=\n]*?)\s*::?(?![:=])", text)
    names = {name for rule in rules for name in rule.split()}
    includes = re.findall(r"(?m)^-?include +(.*)", text)
    has_unknown_rules = any(not re.fullmatch(r"[\w./-]+\.mk|\S*\.env\S*", i) for i in includes)
    if (
        has_unknown_rules
        or "$(eval" in text
        or any(re.match(r"[\w-]*%[\w-]*$|\$", n) for n in names)
    ):
        return None
    return names


def _parse_just_recipes(path: Path) -> set[str] | None:
    text = path.read_text(errors="replace")
    if re.search(r"(?m)^(?:import|mod)\b", text):
        return None
    return set(re.findall(r"(?m)^(?:alias +|@)?([\w-]+)[^\n]*:", text))


def _parse_mise_tasks(path: Path) -> set[str] | None:
    """Return the tasks of a mise config, or the name of a file task."""
    if match := re.search(r"mise[-/]tasks/(.*?)(?:/_default)?(?:\.\w+)?$", path.as_posix()):
        return {match[1].replace("/", ":")}
    config = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    if "includes" in config.get("task_config", {}):
        return None
    tasks = config.get("tasks", {})
    aliases = [task.get("alias", []) for task in tasks.values() if isinstance(task, dict)]
    return {*tasks, *re.findall(r"[\w:-]+", str(aliases))}


_RUNNERS = (
    # Without `run`, a name may be a built-in command or a program, unless it has a colon.
    _TaskRunner(
        "script",
        rf"(?:npm|pnpm|yarn|bun) {_WORKSPACE_OPTIONS}(?:run {_WORKSPACE_OPTIONS}|(?=[\w-]+:)"
        rf"|(?<!bun )(?=(?:test|lint|build|dev|format|typecheck)(?: |$)))(?!\S*\.){_NAME}",
        r"package\.json",
        _parse_package_scripts,
    ),
    _TaskRunner(
        "make target",
        rf"make (?:-C \S+ |-j\d* )*(?!\S*\.){_NAME}",
        r"(?:GNUm|M|m)akefile|[^/]*\.mk",
        _parse_make_targets,
    ),
    _TaskRunner("just recipe", rf"just {_NAME}", r"\.?[Jj]ustfile", _parse_just_recipes),
    _TaskRunner(
        "mise task",
        rf"mise run {_NAME}",
        r"\.?mise(?:\.\w+|/config)?\.toml|\.?mise[-/]tasks/.*",
        _parse_mise_tasks,
    ),
)


def is_task_command(command: Command) -> bool:
    """Return whether `command` runs a task that a manifest has to define."""
    return any(re.match(runner.command_pattern, " ".join(command)) for runner in _RUNNERS)


def detect_missing_scripts(claims: Sequence[LocatedClaim], tree: ProjectTree) -> Iterator[Finding]:
    """Yield a finding for the first mention in each file of a task that no manifest defines.

    Any manifest in the project counts, because the text may mean any package of a workspace.
    """
    load_names = cache(lambda runner: _load_task_names(runner, tree))
    reported_tasks = set()
    for file, claim in claims:
        # A skill is often written for any project.
        if claim.is_negative or file.kind == "skill" or re.search(r"e\.g\.|\b[Ii]f ", claim.text):
            continue
        for command in claim.commands:
            for runner in _RUNNERS:
                match = re.match(runner.command_pattern, " ".join(command))
                if not match or _PLACEHOLDER_PATTERN.search(name := match["name"]):
                    continue
                names = load_names(runner)
                if not names or name in names or (file.path, name) in reported_tasks:
                    continue
                reported_tasks.add((file.path, name))
                remedy = "define it, or correct the line"
                if similar_names := get_close_matches(name, sorted(names), n=1, cutoff=0.7):
                    remedy += f" (the closest is `{similar_names[0]}`)"
                message = f"`{match[0].strip()}`: the project has no such {runner.noun}; {remedy}"
                yield Finding(file.path, claim.line, "missing_script", message)


def _load_task_names(runner: _TaskRunner, tree: ProjectTree) -> set[str]:
    """Return the tasks of all the manifests of `runner`, or none if the list may be incomplete."""
    pattern = re.compile(rf"(?:^|/)(?:{runner.manifest_pattern})$")
    names: set[str] = set()
    for path in filter(pattern.search, tree.current.files):
        try:
            manifest_names = runner.parse_names(tree.root / path)
        except OSError, ValueError, AttributeError, TypeError:
            # An invalid manifest, such as a template, defines no task that could run.
            continue
        if manifest_names is None:
            return set()
        names |= manifest_names
    return names
