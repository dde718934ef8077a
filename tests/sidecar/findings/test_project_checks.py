"""Rules for the checks of a project: their labels, their messages and their commands.

tests/data/checks holds the real output of each tool, in the version that docs/verifiers.md lists.
"""

import json
import sys
from pathlib import Path

import pytest

from sidecar.findings import extract_findings
from sidecar.findings.advice import get_builtin_rule
from sidecar.findings.messages import mask_tool_message

DATA_DIRECTORY = Path(__file__).parents[2] / "data" / "checks"

LABELS_BY_SAMPLE = {
    "black": "black:format",
    "isort": "isort:format",
    "oxfmt": "oxfmt:format",
    "ruff-diff": "ruff:format",
    "codespell": "lint:spelling",
    "cspell": "lint:spelling",
    "typos": "lint:spelling",
    "markdownlint": "lint:MD001, lint:MD022, lint:MD031, lint:MD040",
    "mocha": "mocha:wrong value, mocha:TypeError undefined, mocha:toThrow",
    "oxlint": "oxlint:no-unused-vars, oxlint:no-debugger",
    "pre-commit": "ruff:F401, ruff:B006, pre-commit:modified files, pre-commit:no-print",
    "pylint": "pylint:missing-module-docstring, pylint:missing-function-docstring, "
    "pylint:invalid-name, pylint:dangerous-default-value, pylint:unused-import",
    "ty": "ty:missing-attribute",
    "ty-concise": "lint:missing-attribute",
    "flake8": "ruff:F401, ruff:B006, ruff:E201",
    "xo": "eslint:@stylistic/brace-style, eslint:@stylistic/block-spacing, eslint:no-debugger",
}


def read_sample(name):
    return (DATA_DIRECTORY / f"{name}.txt").read_text(encoding="utf-8")


def build_rule(*outputs, verifier=""):
    """Return the rule for the first finding in `outputs`, each of which is from another task."""
    diagnostics = [extract_findings(output)[0] for output in outputs]
    (label,) = {diagnostic.label for diagnostic in diagnostics}
    feedback = [mask_tool_message(label, diagnostic.feedback) for diagnostic in diagnostics]
    return get_builtin_rule(label, feedback, verifier)


@pytest.mark.parametrize("name", LABELS_BY_SAMPLE)
def test_recorded_output(name):
    labels = dict.fromkeys(diagnostic.label for diagnostic in extract_findings(read_sample(name)))
    assert ", ".join(labels) == LABELS_BY_SAMPLE[name]


def test_feedback_has_help_text_of_its_own_diagnostic():
    assert [diagnostic.feedback for diagnostic in extract_findings(read_sample("ruff-help"))] == [
        "`print` found. Remove `print`",
        "`os.path.join()` should be replaced by `Path` with `/` operator",
        "`zip()` without an explicit `strict=` parameter. "
        "Add explicit value for parameter `strict=`",
    ]


@pytest.mark.parametrize(
    ("template", "expected_quote"),
    [
        ("a.py:1:1: XY100 `{0}` is cast to `{0}s`. Remove the cast", "Remove the cast"),
        ("a.py:1:1: XY200 Set `stacklevel=2` here", "Set 'stacklevel=2' here"),
        (
            "{0}.js\n  1:1  error  Use for…of, never each(…)  x/range",
            "Use for...of, never each(...)",
        ),
        ("a.py:1:1: W505 Doc line too long ({1} > 72)", "Doc line too long"),
        ("a.py:1:1: E305 expected 2 blank lines, found {1}", "expected 2 blank lines, found ..."),
        ("src/{0}.py:{1}: call `log.info`, not `print`", "call 'log.info', not 'print'"),
        ("{0}.sh:{1}:6: warning: Quote this expansion. [SC2046]", "Quote this expansion"),
    ],
)
def test_rule_quotes_text_that_tasks_share(template, expected_quote):
    rule = build_rule(template.format("cart", 81), template.format("order", 95))
    assert f'wherever it reports "{expected_quote}"' in rule


@pytest.mark.parametrize(
    ("output", "expected_prefix"),
    [
        ("error: CHANGELOG.md was not updated", "Add a changelog entry"),
        ("FAIL Required test coverage of 100% not reached. Total coverage: 97%", "Add tests"),
        ("The lockfile at `uv.lock` needs to be updated, but `--locked` was given", "Regenerate"),
        ("FAILED test_cart.py::test_log - AssertionError: Calls not found.", "Make the calls"),
        ("cart.py:3: trailing whitespace.\n+total = 0 ", "Remove trailing whitespace"),
    ],
)
def test_common_check_has_remedy(output, expected_prefix):
    assert build_rule(output).startswith(expected_prefix)


def test_remedy_is_narrowed_only_if_all_tasks_share_cause():
    template = 'a.py:1: error: Argument 1 has incompatible type "{}"; expected "str"  [arg-type]'
    optional = template.format("str | None")
    assert build_rule(optional, optional).startswith("Check an optional value for None")
    assert build_rule(optional, template.format("int")).startswith("Pass arguments")
    missing_name = 'a.py:1: error: Module "typing" has no attribute "Self"  [attr-defined]'
    assert build_rule(missing_name).startswith("Import from typing only")
    undefined = "a.ts(1,1): error TS2322: Type 'string | undefined' is not assignable to 'string'."
    assert build_rule(undefined).startswith("Check a value for undefined")


def test_line_about_data_file_is_not_lint():
    assert extract_findings("out.csv:3: city is `paris`")[0].label.startswith("verifier:")


MAKEFILE = """UV ?= uv run
RUN := $(UV) --frozen
check: lint
fix:
\truff check --fix
lint:
\t@$(RUN) ruff check src tests
\t$(RUN) ruff format --check
\t$(UNKNOWN) mypy
"""
SCRIPTS = {
    "build": "tsc",
    "unit": "node --import tsx --test test/*.ts && pytest",
    "test": "npm run lint && npm run test:types && vitest run",
    "lint": "eslint . && prettier -c .",
    "test:types": "tsc --noEmit",
}


@pytest.mark.parametrize(
    ("verifier", "label", "expected_command"),
    [
        ("make check", "ruff:F401", "uv run --frozen ruff check src tests"),
        ("make check", "ruff:format", "uv run --frozen ruff format"),
        ("make check", "mypy:arg-type", "make check"),
        ("npm test", "tsc:TS2322", "npm run test:types"),
        ("npm test", "eslint:no-var", "npm run lint"),
        ("npm test", "prettier:format", "npx prettier --write"),
        ("npm test", "vitest:timeout", "npx vitest run"),
        ("npm run unit", "node-test:timeout", "node --import tsx --test"),
        ("npm run unit", "pytest:KeyError", "pytest"),
        ("sh scripts/check.sh", "ruff:F401", "poetry run flake8 src"),
        ("uv run pre-commit run -a", "ruff:F401", "uv run pre-commit run -a"),
        ("tox -e style && tox -e typing", "mypy:arg-type", "tox -e style && tox -e typing"),
        ("tox -e lint && pytest -q", "ruff:F401", "tox -e lint"),
        ("tox -e lint && pytest -q", "pytest:KeyError", "pytest"),
        ("make grade TOTAL=42", "lint:spelling", "the project's checks"),
        ("uv run mypy src/cart.py", "mypy:arg-type", "uv run mypy"),
        ("grep -q 42 out && make grade", "lint:spelling", "the project's checks"),
    ],
)
def test_rule_names_project_command(tmp_path, verifier, label, expected_command):
    (tmp_path / "Makefile").write_text(MAKEFILE)
    (tmp_path / "package.json").write_text(json.dumps({"scripts": SCRIPTS}))
    (tmp_path / "node_modules/.bin").mkdir(parents=True)
    for program in ("prettier", "vitest"):
        (tmp_path / "node_modules/.bin" / program).touch()
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/check.sh").write_text("set -e\npoetry run flake8 src\n")
    rule = get_builtin_rule(label, [], verifier, tmp_path)
    assert f"un {expected_command} {'on the' if label.endswith('format') else 'before'} " in rule


def test_wrap_takes_command_from_verify_option_and_not_from_output(repo):
    repo.write_file("Makefile", "lint:\n\t@echo uvx --from other ruff check\n\tbin/ruff check\n")
    script = repo.write_file("bin/ruff", f'#!/bin/sh\nexec {sys.executable} -m ruff "$@"\n')
    script.chmod(0o755)
    for name in ("cart", "order"):
        agent = ("sh", "-c", f"echo import os > {name}.py")
        repo.run_wrap("--task", name, "--verify", "make lint", "--", *agent)
    (rule,) = repo.get_skills()["project"]["rules"]
    assert rule["text"].endswith("and run bin/ruff check before you finish (F401).")
