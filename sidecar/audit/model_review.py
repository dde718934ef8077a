"""Ask a model for contradictions, and for the instructions that agents keep breaking.

The model refers to its input by number and by quotation. An item whose number or quotation is not
in the input is discarded, and no text of the model's own reaches a finding.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from sidecar.audit.claims import STRONG_DIRECTIVE_PATTERN
from sidecar.audit.finding import Finding, format_quote
from sidecar.audit.history import HistoryCollector
from sidecar.audit.instruction_files import InstructionFile
from sidecar.audit.markdown import Passage
from sidecar.audit.rule_overlaps import build_overlap_finding
from sidecar.core import redaction
from sidecar.core.errors import SidecarError, format_error
from sidecar.llm.session import ModelSession
from sidecar.project.templates import render_template

MAX_CONTRADICTION_CALLS = 3
MAX_VIOLATION_CALLS = 4
MIN_VIOLATING_RUNS = 3
MIN_QUOTE_LENGTH = 6
TEMPLATE_LENGTH = 1500  # characters that are reserved for the fixed text of a prompt

_DIRECTIVE_PATTERN = re.compile(
    rf"{STRONG_DIRECTIVE_PATTERN.pattern}|\b(?:should|use|run|prefer|keep|only|required?|before)\b"
)


class _Statement(Struct):
    """An instruction or a learned rule, as the model sees it."""

    number: int
    text: str
    file: InstructionFile | None = None  # None for a learned rule
    line: int = 0
    rule: str = ""  # the exact text of a learned rule


class _Pair(Struct):
    """Two statements that the model relates."""

    first: int
    first_quote: str
    second: int
    second_quote: str
    relation: Literal["contradicts", "repeats"] = "contradicts"


class _Violation(Struct):
    """A step of a run that, according to the model, breaks an instruction."""

    instruction: int
    run: int
    quote: str


class _Reply(Struct):
    pairs: list[_Pair] = []
    violations: list[_Violation] = []


class ModelReview:
    """The requests of one audit. `run_requests` fills `findings`, `overlaps` and `problems`."""

    def __init__(
        self,
        session: ModelSession,
        files: Sequence[InstructionFile],
        history: HistoryCollector,
        rules: Sequence[str],
    ) -> None:
        self.findings: list[Finding] = []
        self.overlaps: dict[str, Finding] = {}  # by the text of the rule
        self.problems: list[str] = []
        self._session = session
        self._capacity = session.max_prompt_length - TEMPLATE_LENGTH
        self._statements = {
            statement.number: statement for statement in _list_statements(files, rules)
        }
        self._run_texts: dict[int, str] = {}  # by the number that the model sees
        self._prompts = [
            *self._build_contradiction_prompts(),
            *self._build_violation_prompts(history),
        ]

    def count_uncached_requests(self) -> int:
        keys = map(self._session.compute_cache_key, self._prompts)
        return sum(not self._session.is_cached(key) for key in keys)

    def run_requests(self) -> None:
        """Send every prompt, and convert the verified items of the replies to findings."""
        quotes: dict[int, dict[int, str]] = defaultdict(dict)  # by instruction, then by run
        for reply in self._session.map_concurrently(self._request_reply, self._prompts):
            if isinstance(reply, SidecarError):
                self.problems.append(
                    f"a model's review of the instructions failed: {format_error(reply)}"
                )
                continue
            for pair in reply.pairs:
                self._add_pair(pair)
            for violation in reply.violations:
                if _has_quote(self._run_texts.get(violation.run, ""), violation.quote):
                    quotes[violation.instruction][violation.run] = violation.quote
        for number, quotes_by_run in sorted(quotes.items(), key=lambda item: -len(item[1])):
            self._add_violations(number, list(quotes_by_run.values()))

    def _request_reply(self, prompt: str) -> _Reply:
        return self._session.request_json(prompt, _Reply)

    def _build_contradiction_prompts(self) -> Iterator[str]:
        """Yield prompts that each have the learned rules and one batch of instructions."""
        statements = list(self._statements.values())
        rule_lines = [_format_statement(rule) for rule in statements if not rule.file]
        rules = next(_pack_texts(rule_lines, self._capacity // 3), "")
        lines = [_format_statement(statement) for statement in statements if statement.file]
        batches = list(_pack_texts(lines, self._capacity - len(rules)))
        if len(batches) > 1:
            self.problems.append(
                "the instructions do not fit in one request, so the model may miss a "
                "contradiction; increase writer.context_tokens"
            )
        for batch in batches[:MAX_CONTRADICTION_CALLS]:
            yield render_template("contradictions.prompt.j2", None, instructions=batch, rules=rules)

    def _build_violation_prompts(self, history: HistoryCollector) -> Iterator[str]:
        """Yield prompts that each have the strongest instructions and one batch of runs."""
        statements = [s for s in self._statements.values() if s.file and s.file.is_always_loaded]
        statements.sort(key=lambda statement: not STRONG_DIRECTIVE_PATTERN.search(statement.text))
        instructions = next(
            _pack_texts(list(map(_format_statement, statements)), self._capacity // 3), ""
        )
        if not instructions or len(history.samples) < MIN_VIOLATING_RUNS:
            return
        capacity = self._capacity - len(instructions)
        samples = sorted(history.samples.values(), key=lambda run: (-run.started_at, run.steps))
        texts = []
        for number, sample in enumerate(samples, 1):
            steps = [redaction.sanitize_line(step) for step in reversed(sample.steps)]
            last_steps = next(_pack_texts(steps, capacity // 4)).split("\n")
            texts.append("\n".join([f"### Run {number}", *reversed(last_steps)]))
        for batch in list(_pack_texts(texts, capacity))[:MAX_VIOLATION_CALLS]:
            self._run_texts |= {
                number: text for number, text in enumerate(texts, 1) if text in batch
            }
            yield render_template(
                "violations.prompt.j2", None, instructions=instructions, runs=batch
            )

    def _add_pair(self, pair: _Pair) -> None:
        """Record `pair`, if both quotations are real and an agent would read both statements."""
        quotes = {pair.first: pair.first_quote, pair.second: pair.second_quote}
        statements = [
            statement
            for number, quote in sorted(quotes.items())
            if (statement := self._statements.get(number)) and _has_quote(statement.text, quote)
        ]
        if len(statements) != 2 or not statements[0].file:
            return
        first, second = statements
        file = statements[0].file
        quote = quotes[first.number]
        is_contradiction = pair.relation == "contradicts"
        if not second.file:
            self.overlaps[second.rule] = build_overlap_finding(
                second.rule, file, first.line, quote, is_contradiction=is_contradiction
            )
        elif is_contradiction and file.is_loaded_with(second.file):
            message = (
                f"{format_quote(quote)} contradicts {format_quote(quotes[second.number])} at "
                f"{second.file.path}:{second.line}; delete one, or say when each applies"
            )
            self.findings.append(Finding(file.path, first.line, "contradiction", message))

    def _add_violations(self, number: int, quotes: list[str]) -> None:
        statement = self._statements.get(number)
        if statement and statement.file and len(quotes) >= MIN_VIOLATING_RUNS:
            message = (
                f"agents broke this instruction in {len(quotes)} of {len(self._run_texts)} recent "
                f"runs, as in {format_quote(quotes[0])}; enforce it with a hook or a linter, "
                "or delete it"
            )
            finding = Finding(statement.file.path, statement.line, "broken_instruction", message)
            self.findings.append(finding)


def _list_statements(files: Sequence[InstructionFile], rules: Sequence[str]) -> list[_Statement]:
    """Return the passages of `files` that give an instruction, then `rules`, numbered from 1."""
    statements: list[_Statement] = []
    for file in sorted(files, key=lambda file: not file.is_always_loaded):
        if file.kind == "skill" or not file.harnesses:
            continue
        for passage in file.passages:
            if passage.is_code or passage.heading_level:
                continue
            if _DIRECTIVE_PATTERN.search(f"{passage.introduction} {passage.text}"):
                text = _format_passage(file, passage)
                statements.append(_Statement(len(statements) + 1, text, file, passage.line))
    for rule in rules:
        statements.append(_Statement(len(statements) + 1, redaction.sanitize_line(rule), rule=rule))
    return statements


def _format_passage(file: InstructionFile, passage: Passage) -> str:
    """Return `passage` redacted, with its context and with the code block that it introduces."""
    code = [
        other.text
        for other in file.passages
        if other.is_code and other.introduction == passage.text
    ]
    context = " > ".join(filter(None, [file.scope, passage.heading, passage.introduction]))
    parts = [f"({context})" if context else "", passage.text, "; ".join(code[:3])]
    return " ".join(redaction.sanitize_line(part) for part in parts if part)


def _format_statement(statement: _Statement) -> str:
    return f"[{statement.number}] {statement.text}"


def _pack_texts(texts: Sequence[str], max_length: int) -> Iterator[str]:
    """Yield `texts` joined by newlines, in batches of up to `max_length` characters or one text."""
    batch = ""
    for text in texts:
        if batch and len(batch) + len(text) >= max_length:
            yield batch
            batch = ""
        batch = f"{batch}\n{text}" if batch else text
    if batch:
        yield batch


def _has_quote(text: str, quote: str) -> bool:
    """Return whether `text` contains `quote`, apart from white space and Markdown emphasis."""
    plain_text, plain_quote = (re.sub(r"[\s*`]+", "", value) for value in (text, quote))
    return len(plain_quote) >= MIN_QUOTE_LENGTH and plain_quote in plain_text
