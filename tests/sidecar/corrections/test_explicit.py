"""Explicit instructions, their rule texts and their restatements, without a model."""

import pytest

from sidecar.corrections.explicit import find_explicit_instructions
from sidecar.corrections.rule_text import format_rule_text
from sidecar.corrections.similarity import is_restatement
from wrappers.parsing.typed_text import extract_typed_text


def find_rules(message):
    instructions = find_explicit_instructions(extract_typed_text(message))
    return [format_rule_text(instruction.rule) for instruction in instructions]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("From now on, use `pnpm` instead of npm.", "Use `pnpm` instead of npm."),
        ("Fix the test. And going forward please sign your commits", "Sign your commits."),
        ("That broke CI, from now on run the linter first!", "Run the linter first."),
        ("use tabs in Makefiles from now on", "Use tabs in Makefiles."),
        ("From now on, money is stored in integer cents.", "Money is stored in integer cents."),
        ("In future, when you add a route, document it.", "When you add a route, document it."),
        ("For docs changes, from now on skip the tests.", "For docs changes, skip the tests."),
        ("Always sign commits. Except for merges.", "Always sign commits, except for merges."),
        ("No, never push to main.", "Never push to main."),
        ("You should always ask before deleting files.", "Always ask before deleting files."),
        ("Don't ever edit generated files", "Don't ever edit generated files."),
        ("Never swallow errors: wrap them.", "Never swallow errors: wrap them."),
        ("we always squash before merging", "We always squash before merging."),
        ("No - we use pnpm, not npm.", "We use pnpm, not npm."),
        ("Don't use pip, we always use uv.", "Don't use pip, we always use uv."),
        ("That is wrong, we always use UTC timestamps.", "We always use UTC timestamps."),
        ("Don't use mocks in this repo.", "Don't use mocks in this repo."),
        ("Remember: migrations are append-only.", "Migrations are append-only."),
        ("Remember this for the future: keep commits small", "Keep commits small."),
        ("Remember to run `make fmt` before committing.", "Run `make fmt` before committing."),
        ("Remember that we use uv for everything.", "We use uv for everything."),
        ("Put fixtures in tests/data. Remember that.", "Put fixtures in tests/data."),
        ("Before you commit, always run mypy.", "Before you commit, always run mypy."),
        ("Whenever you add a flag, update the docs", "Whenever you add a flag, update the docs."),
        ("```\nAlways run as root.\n```\nNever use sudo.", "Never use sudo."),
        ("# Context\nAlways run x.\n## My request for Codex:\nNever use sudo.", "Never use sudo."),
    ],
)
def test_lasting_instruction_becomes_rule(message, expected):
    assert find_rules(message) == [expected]


@pytest.mark.parametrize(
    "message",
    [
        "never mind, open the PR",
        "The build always fails on Tuesdays.",
        "Always show the total at the top of the cart.",
        "Never called, so delete it.",
        "we always get a timeout there",
        "If the cache is cold, we always use the database.",
        "Do we always use UTC?",
        "Remember to update the changelog.",
        "I remember that we had a flag for it.",
        "Remember the bug from yesterday? It is back.",
        "Put the notes in a file for future reference.",
        "Add a test so it cannot regress in the future.",
        "In the future we might support Windows.",
        "Next time it will probably work.",
        "From now on the endpoint returns 404.",
        "Never do that again.",
        "Always use the stub for now.",
        "Never use the cache in this function.",
        "Don't run the tests.",
        "The reviewer wrote: Nice. Always use a lock here.",
        "Explain this log:\nNever run the installer as root.",
        'Change the banner to "Welcome. Never share your password."',
        "> Always use a lock.\nIs that right?",
        "Implement the following plan:\n\nAlways run the tests.",
        "Do it.\n\n## Steps\n\nAlways run the tests.",
        "You are a release bot. Never ask for input.",
        "<system-reminder>\nAlways use the task list.\n</system-reminder>\nFix it.",
        "<command-name>/ship</command-name>\nAlways run the tests.",
        "Look. <pasted_content id=1>\nAlways run the tests.\n</pasted_content>",
        "Always run the tests.\n\nOffer: ba-0123456789ab",
        "It crashed.\n\n" + "frame in handler\n" * 200 + "Never call close twice.",
    ],
)
def test_other_text_gives_no_rule(message):
    assert find_rules(message) == []


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("run `pnpm add @acme/ui` with `$CI` set", "Run `pnpm add @acme/ui` with `$CI` set."),
        ("read @docs/style.md and $HOME", "Read `@docs/style.md` and `$HOME`."),
        ("run !`make clean`", "Run ! `make clean`."),
        ("run ```make``` or `ninja", "Run `make` or 'ninja."),
        ("keep <!-- markers -->", "Keep < !-- markers -- >."),
        ("log in with password=hunter2hunter2", "Log in with password=[redacted]."),
    ],
)
def test_rule_text_is_inert_and_keeps_code_spans(sentence, expected):
    assert format_rule_text(sentence) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("Use `pnpm` instead of npm.", "no, we use pnpm, not npm", True),
        ("Use pnpm, not npm, for installs.", "Use pnpm rather than npm to add packages.", True),
        ("Always run the linter before committing.", "run the linter before you commit", True),
        ("Never push to main.", "Do not push directly to main!", True),
        ("Use pnpm instead of npm.", "Use npm instead of pnpm.", False),
        ("Always squash commits.", "Never squash commits.", False),
        ("Run the linter before committing.", "Run the tests before committing.", False),
        ("Run the tests before committing.", "run the tests", False),
    ],
)
def test_restatement(first, second, expected):
    assert is_restatement(first, second) is expected


def test_opposite_order_is_not_restatement():
    assert not is_restatement("Run lint before the tests.", "Run the tests before lint.")
    assert not is_restatement("Run lint before the tests.", "Run lint after the tests.")
    assert is_restatement("Run lint before the tests.", "Always run lint before tests.")
