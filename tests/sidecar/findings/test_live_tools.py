"""Labels derived from the output of pytest, ruff and Python, which these tests run."""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from sidecar.findings import Diagnostic, extract_findings

KINDS_BY_STATEMENT = {
    "assert 41 == 42": "assert number == number",
    "assert 0.5 == pytest.approx(0.7)": "assert number == number",
    "unittest.TestCase().assertEqual(1, 2)": "assert number == number",
    "assert 'lyon' == 'paris ' * 20": "assert text == text",
    "assert ['a in b'] * 30 == ['c']": "assert list == list",
    "assert {'a': 1} == {'a': 2}": "assert dict == dict",
    "assert {}.get(1) == 'paris'": "assert nothing == value",
    "assert {}.get(1) == 42": "assert nothing == value",
    "assert 'tax' in 'net price'": "assert text in text",
    "assert not ['a in b']": "assert not condition",
    "assert len('a') > 0 and len('a') < 1": "assert condition",
    "assert 3 == 4, 'report for b.csv lacks a header'": "report for … lacks a header",
    "assert [], 'report for \"Q3 sales\" lacks a header'": "report for … lacks a header",
    "got = 'manual review'; assert got == 'approve', got": "assert text == text",
    "got = 'reject'; assert got == 'hold', f'order was {got} too early'": "order was … too early",
    "pytest.fail('ledger does not balance for Alice')": "ledger does not balance",
    "with pytest.raises(ValueError): pass": "did not raise",
    "print('a.py:1: error: quoted  [misc]'); None.strip()": "AttributeError None",
    "''.nope": "AttributeError",
    "(lambda a: a)()": "TypeError arguments",
    "open(tempfile.mkdtemp(dir=tmp_path) + '/x')": "FileNotFoundError",
    "assert object() == 3": "assert value == number",
    "try: {}[1]\n    except KeyError: raise RuntimeError('cart 7 is locked')": (
        "RuntimeError cart … is locked"
    ),
}
EXPECTED_LABELS = [f"pytest:{kind}" for kind in KINDS_BY_STATEMENT.values()]


def extract_labels(output, *reports):
    return [diagnostic.label for diagnostic in extract_findings(output, reports)]


def count_fingerprints(output):
    return Counter(
        (d.label, d.location, re.sub(r"\d+", "0", d.feedback)) for d in extract_findings(output)
    )


def run_failing_python(directory, *command):
    env = {"PATH": os.defpath, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONUTF8": "1"}
    result = subprocess.run(
        [sys.executable, "-B", *command],
        cwd=directory,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    assert result.returncode, result.stdout
    return result.stdout


def run_pytest(directory, *options):
    return run_failing_python(directory, "-m", "pytest", f"--basetemp={directory}/tmp", *options)


def write_tests(directory, header=""):
    tests = (f"def test_{n}(tmp_path):\n    {body}\n" for n, body in enumerate(KINDS_BY_STATEMENT))
    source = f"{header}import tempfile, unittest, pytest\n{''.join(tests)}"
    (directory / "test_cart.py").write_text(source)


@pytest.mark.parametrize(
    "options",
    ["", "-q --tb=short", "-q --tb=line", "-qq --tb=native", "-vv -rA -l --color=yes", "-q -rN"],
)
def test_pytest_labels_match_across_styles_and_junit(tmp_path, options):
    write_tests(tmp_path)
    output = run_pytest(tmp_path, "--junitxml=report.xml", *options.split())
    report = (tmp_path / "report.xml").read_bytes()
    assert (
        extract_labels(output)
        == extract_labels("", report)
        == extract_labels(output, report)
        == EXPECTED_LABELS
    )
    assert extract_findings(output)[0].location == (
        "test_0" if "-rN" in options else "test_cart.py::test_0"
    )


def test_junit_completes_truncated_pytest_summary(tmp_path):
    write_tests(tmp_path)
    output = run_pytest(tmp_path, "-q", "--tb=no", "--junitxml=report.xml")
    assert len(extract_labels(output)) == len(EXPECTED_LABELS)
    assert extract_labels(output)[:4] == EXPECTED_LABELS[:4]
    diagnostics = extract_findings(output, [(tmp_path / "report.xml").read_bytes()])
    assert [d.label for d in diagnostics] == EXPECTED_LABELS != extract_labels(output)
    assert [d.location for d in diagnostics] == [
        f"test_cart.py::test_{n}" for n in range(len(EXPECTED_LABELS))
    ]


def test_findings_survive_line_shifts_and_truncation(tmp_path):
    write_tests(tmp_path)
    before = run_pytest(tmp_path, "-q")
    write_tests(tmp_path, header="\n" * 100)
    assert count_fingerprints(run_pytest(tmp_path, "-q")) == count_fingerprints(before)
    truncated = before[: before.index("def test_0")] + before[before.index("def test_8") :]
    assert sorted(d.location for d in extract_findings(truncated)) == sorted(
        d.location for d in extract_findings(before)
    )
    assert extract_findings(truncated)[0].label == EXPECTED_LABELS[0]


def test_pytest_collection_errors(tmp_path):
    for name, source in {"a": "import nope", "b": "def f(:", "c": "from os import nope"}.items():
        (tmp_path / f"test_{name}.py").write_text(source)
    output = run_pytest(tmp_path, "-q", "--junitxml=report.xml")
    diagnostics = extract_findings(output, [(tmp_path / "report.xml").read_bytes()])
    assert [(d.label, d.location) for d in diagnostics] == [
        ("pytest:ModuleNotFoundError", "test_a.py"),
        ("pytest:SyntaxError", "test_b.py"),
        ("pytest:ImportError", "test_c.py"),
    ]
    (tmp_path / "conftest.py").write_text("import nope")
    assert extract_labels(run_pytest(tmp_path, "-x")) == ["pytest:ModuleNotFoundError"]


def test_pytest_parameters_fixtures_groups_and_doctests(tmp_path):
    (tmp_path / "test_a.py").write_text(
        '"""\n>>> 1\n2\n"""\nimport pytest\n'
        "@pytest.mark.parametrize('c', ['euro', 'yen'])\n"
        "def test_pay(c): raise ValueError(f'unknown currency {c}')\n"
        "def test_group(): raise ExceptionGroup('many', [KeyError('a')])\n"
    )
    (tmp_path / "test_b.py").write_text("def test_group(nope): pass")
    assert [
        (d.label, d.location) for d in extract_findings(run_pytest(tmp_path, "--doctest-modules"))
    ] == [
        ("pytest:fixture not found", "test_b.py::test_group"),
        ("pytest:DocTestFailure", "test_a.py::test_a"),
        ("pytest:ValueError unknown currency", "test_a.py::test_pay[euro]"),
        ("pytest:ValueError unknown currency", "test_a.py::test_pay[yen]"),
        ("pytest:KeyError", "test_a.py::test_group"),
    ]


@pytest.mark.parametrize("style", ["full", "concise", "grouped"])
def test_ruff_check_and_format(tmp_path, style):
    (tmp_path / "a.py").write_text("import os\nprint( zed)\n")
    (tmp_path / "b c.py").write_text("import re\n")
    options = ["--isolated", "--no-cache"]
    output = run_failing_python(
        tmp_path, "-m", "ruff", "check", *options, "--select=F", "--output-format", style
    )
    output += run_failing_python(tmp_path, "-m", "ruff", "format", *options, "--check")
    diagnostics = extract_findings(output)
    help_text = ". Remove unused import: `os`" if style == "full" else ""
    feedback = f"`os` imported but unused{help_text}"
    assert diagnostics[0] == Diagnostic("ruff:F401", feedback, location="a.py")
    assert [(d.label, d.location) for d in diagnostics[1:]] == [
        ("ruff:F821", "a.py"),
        ("ruff:F401", "b c.py"),
        ("ruff:format", "a.py"),
    ]


def test_script_reports_last_chained_exception(tmp_path):
    (tmp_path / "check.py").write_text("import json\ntry: {}[1]\nexcept KeyError: json.loads('')")
    (diagnostic,) = extract_findings(
        run_failing_python(tmp_path, "check.py") + "make: *** [Makefile:2: check] Error 1"
    )
    assert (diagnostic.label, Path(diagnostic.location).name) == (
        "python:JSONDecodeError",
        "check.py",
    )
