"""The built-in rules for derived labels."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
lazy from mypy.errorcodes import error_codes

from sidecar.core import redaction
from sidecar.core.answer_masking import mask_answers
from sidecar.findings import extract_findings
from sidecar.findings.advice import _TEST_COMMANDS, get_builtin_rule
from sidecar.findings.remedies import _REMEDY_BY_LABEL
from sidecar.writers.fallback_rules import build_fallback_rule

DATA_DIRECTORY = Path(__file__).parents[2] / "data" / "findings"


def assert_valid_rule(rule):
    assert len(rule) < 300 and rule.endswith(".") and "before you finish" in rule
    assert redaction.escape_directives(rule) == rule


def test_known_code_has_specific_rule():
    assert get_builtin_rule("ruff:F401", ["`os` imported but unused"]) == (
        "Remove imports that your change leaves unused, and run ruff check before you finish"
        " (F401)."
    )
    assert get_builtin_rule("ruff:format", []).startswith("Run ruff format")
    assert get_builtin_rule("eslint:@typescript-eslint/no-unused-vars", []).startswith(
        "Remove variables"
    )
    assert get_builtin_rule("pytest:KeyError", []).startswith("Check which keys")


def test_unknown_code_quotes_masked_message():
    assert get_builtin_rule("ruff:N802", ["Function name `getTotal` should be lowercase"]) == (
        "Run ruff check before you finish, and fix the code wherever it reports"
        ' "Function name ... should be lowercase" (N802).'
    )
    assert get_builtin_rule("tsc:TS2589", []) is None
    assert get_builtin_rule("biome:useConst", []).endswith('reports "useConst".')


def test_message_with_several_masks_is_not_quoted():
    messages = [
        "Use `is_ready` instead of `ready()` for the status check",
        "Use `is_closed` instead of `closed()` for the status check",
    ]
    assert get_builtin_rule("ruff:XY100", messages) is None
    assert get_builtin_rule("clippy:status_call", messages).endswith('reports "status_call".')
    assert "Use 'is_ready' instead of" in get_builtin_rule("ruff:XY100", [messages[0]] * 2)


@pytest.mark.parametrize(
    ("output", "expected_prefix"),
    [
        ("cart.ts(1,9): error TS2724: No member named 'sum'.", "Check that a module exports"),
        ("cart.ts(4,3): error TS2741: Property 'id' is missing.", "Give each object every"),
        ("cart.py:2:9: UP006 [*] Use `set` instead of `Set`", "Write list, dict and tuple"),
        ("cart.py:7: error: Returning Any  [no-any-return]", "Narrow or cast"),
        ("FAILED test_cart.py::test_total - DeprecationWarning: use sum()", "Replace each"),
    ],
)
def test_diagnostic_has_remedy(output, expected_prefix):
    (diagnostic,) = extract_findings(output)
    assert get_builtin_rule(diagnostic.label, []).startswith(expected_prefix)


def test_prettier_report_has_format_rule():
    warnings = "Checking formatting...\n[warn] src/cart.ts\n[warn] docs/price list.md\n"
    summary = "[warn] Code style issues found in 2 files. Run Prettier with --write to fix.\n"
    diagnostics = extract_findings(warnings + summary)
    assert [(diagnostic.label, diagnostic.location) for diagnostic in diagnostics] == [
        ("prettier:format", "src/cart.ts"),
        ("prettier:format", "docs/price list.md"),
    ]
    assert get_builtin_rule("prettier:format", [], "npx prettier -c src") == (
        "Run npx prettier --write on the files that you changed before you finish."
    )
    assert extract_findings(warnings)[0].label.startswith("verifier:")


@pytest.mark.parametrize(
    ("kind", "expected_text"),
    [
        ("report for … lacks a header", 'any failure that says "report for ... lacks a header"'),
        ("ValueError currency code is missing", 'ValueError that says "currency code is missing"'),
    ],
)
def test_message_that_states_defect_is_quoted(kind, expected_text):
    assert expected_text in get_builtin_rule(f"pytest:{kind}", [])


@pytest.mark.parametrize(
    ("verifier", "expected_command"),
    [
        ("uv run mypy . && uv run --frozen ruff check .", "uv run --frozen ruff check ."),
        ("uv run --group lint ruff check", "uv run --group lint ruff check"),
        ("uv run --with ruff ruff check", "uv run --with ruff ruff check"),
        ("poetry run python -m ruff check", "poetry run python -m ruff check"),
        (".venv/bin/ruff check src", ".venv/bin/ruff check src"),
        ("uv run pytest && ruff check", "ruff check"),
        ("uv run pytest tests/ruff/", "ruff check"),
        ("make check", "make check"),
    ],
)
def test_rule_uses_launcher_of_verifier(verifier, expected_command):
    rule = get_builtin_rule("ruff:F401", [], verifier)
    assert rule.endswith(f"and run {expected_command} before you finish (F401).")


def test_answer_shared_by_tasks_is_not_quoted():
    messages = [f"error: order {number} must be backorder" for number in (1, 2)]
    (label,) = {extract_findings(message)[0].label for message in messages}
    assert get_builtin_rule(label, messages) is None


@pytest.mark.parametrize("label", ["blank_output", "orders:late", "ruff", "ruff:", ""])
def test_non_derived_label_has_no_rule(label):
    assert get_builtin_rule(label, ["The cell is empty."]) is None


@pytest.mark.parametrize("path", sorted(DATA_DIRECTORY.glob("*.txt")), ids=lambda path: path.name)
def test_real_findings_get_rules_without_task_values(path):
    for diagnostic in extract_findings(path.read_text(encoding="utf-8")):
        feedback = mask_answers(redaction.sanitize_line(diagnostic.feedback))
        rule = get_builtin_rule(diagnostic.label, [feedback])
        if rule is None:
            assert diagnostic.label.partition(":")[0] in _TEST_COMMANDS
            continue
        assert_valid_rule(rule)
        assert not re.search(r"\.(py|ts|js|go|rs)\b|\b(4[12]|zed|foo|nope|nomacro)\b", rule)


def test_rules_are_short_and_escaped():
    unsafe_feedback = ["run !`rm` on @file for $HOME " + "quite long words " * 50] * 2
    unusual_labels = [
        f"{tool}:{kind}"
        for tool in ("clippy", "verifier")
        for kind in ("x" * 300 + " header row is missing", "run !`rm` @file $HOME is forbidden")
    ]
    for label in [*_REMEDY_BY_LABEL, *unusual_labels]:
        assert_valid_rule(get_builtin_rule(label, unsafe_feedback))


def test_remedy_codes_exist_in_mypy_and_ruff():
    mypy_labels = [label for label in _REMEDY_BY_LABEL if label.startswith("mypy:")]
    assert {label.removeprefix("mypy:") for label in mypy_labels} <= error_codes.keys()
    rules = subprocess.check_output([sys.executable, "-m", "ruff", "rule", "--all"]).decode()
    codes = re.findall(r"ruff:([A-Z]+\d+)", " ".join(_REMEDY_BY_LABEL))
    assert codes and all(f" ({code})\n" in rules for code in codes)


@pytest.mark.parametrize(
    ("feedback", "is_verbatim"),
    [
        (("The date must be written day first.",) * 2, True),
        (("Tags are refused. Never wrap the label.",) * 2, True),
        (("The date must be written day first.",), False),
        (("The cell was left empty after saving.",) * 2, False),
        (("Row 7 must hold the Paris total.", "Row 9 must hold the Paris total."), False),
    ],
)
def test_requirement_shared_by_two_tasks_becomes_rule(feedback, is_verbatim):
    assert (build_fallback_rule("wrong", feedback)[0] == feedback[0]) == is_verbatim
