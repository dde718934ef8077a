"""Write candidate rules for one failure mode from its diagnosed runs."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal

from msgspec import Struct

from bayes.trajectory import CAUSE_PREFIX
from sidecar.core import redaction
from sidecar.core.text_shortening import shorten_text
from sidecar.diagnosis.cases import RunCase
from sidecar.diagnosis.condensing import divide_length, format_case
from sidecar.diagnosis.diagnoser import TEMPLATE_LENGTH
from sidecar.diagnosis.rule_safety import find_unsafe_text
from sidecar.diagnosis.task_values import find_task_values
from sidecar.llm import reply_cache
from sidecar.llm.quotations import is_quoted_from
from sidecar.llm.session import InvalidReplyError, ModelSession
from sidecar.project.templates import render_template
from sidecar.writers import WriterRequest
from sidecar.writers.validation import validate_reply

MAX_CANDIDATES = 4
MIN_PROCEDURE_PASSES = 2  # passing runs in which a procedure must be visible
MIN_PROCEDURE_STEPS = 2
_SECTION_WEIGHTS = {"instructions": 2.5, "failures": 6.0, "passes": 3.0}
_EXAMPLE_PATTERN = re.compile(
    r" \([^()]*\)|,? (?:e\.g\.|for example|such as)\W.*?(?=\.$|\. [A-Z]|$)"
)
_SENTENCE_BOUNDARY_PATTERN = re.compile(r"(?<=\.) (?=[A-Z])")


class DiagnosedRun(Struct):
    """A failed run, with the cause that the model gave."""

    case: RunCase
    cause: str


class RuleEvidence(Struct):
    """What the writer sees of one failure mode."""

    failures: list[DiagnosedRun]
    passes: list[RunCase]
    user_text: str  # the user's own instructions, redacted

    @property
    def cases(self) -> list[RunCase]:
        return [failure.case for failure in self.failures] + self.passes

    @property
    def instructions(self) -> str:
        """The agent's instructions, which include `user_text`."""
        return next((x.instructions for x in self.cases if x.instructions), self.user_text)


class _CandidateReply(Struct):
    rules: list[str]
    procedure: list[str] | None = None


class _Problem(Struct):
    candidate: int
    kind: Literal["contradicts", "repeats", "unsafe"]
    quote: str


class _ReviewReply(Struct):
    problems: list[_Problem]


def write_rule(
    session: ModelSession, request: WriterRequest, load_evidence: Callable[[], RuleEvidence]
) -> str | None:
    """Return the next rule to try for `request`, or None if the model has no acceptable one.

    One call gives several candidates. The others are cached, and used before the next call.
    """
    key = session.compute_cache_key("rules", request.failure_mode, request.feedback, request.body)
    candidates = reply_cache.load_reply(key, list[str]) or []
    if not _find_usable_rule(candidates, request):
        evidence = load_evidence()
        with suppress(InvalidReplyError):
            new_candidates = _request_candidates(session, request, evidence)
            candidates += _review_candidates(session, request, evidence, new_candidates)
            reply_cache.save_reply(key, list(dict.fromkeys(candidates)))
    return _find_usable_rule(candidates, request)


def _find_usable_rule(candidates: Sequence[str], request: WriterRequest) -> str | None:
    return next((text for text in candidates if validate_reply(text, request)[0]), None)


def _list_other_rules(request: WriterRequest) -> list[str]:
    """Return the redacted rules of `request` that were not tried for its failure mode."""
    return [redaction.redact_secrets(rule) for rule in request.rules if rule not in request.tried]


def _request_candidates(
    session: ModelSession, request: WriterRequest, evidence: RuleEvidence
) -> list[str]:
    """Return the model's candidates that pass every check which needs no model."""
    tried_rules = list(map(redaction.redact_secrets, request.tried))
    other_rules = _list_other_rules(request)
    causes = [failure.cause for failure in evidence.failures]
    fixed_length = sum(map(len, (*tried_rules, *other_rules, *causes))) + TEMPLATE_LENGTH
    max_length = session.max_prompt_length - fixed_length
    failures = [failure.case for failure in evidence.failures]
    texts = {
        "instructions": evidence.instructions,
        "failures": "".join(format_case(case, max_length) for case in failures),
        "passes": "".join(format_case(case, max_length) for case in evidence.passes),
    }
    lengths = divide_length(texts, _SECTION_WEIGHTS, max_length)
    # A short case is complete at any length, so only a shared limit is divided.
    limits = {name: max_length if x == len(texts[name]) else x for name, x in lengths.items()}
    prompt = render_template(
        "candidates.prompt.j2",
        None,
        name=request.failure_mode.removeprefix(CAUSE_PREFIX),
        description=request.feedback,
        instructions=shorten_text(evidence.instructions, lengths["instructions"]),
        rules=other_rules,
        tried=tried_rules,
        failures=[
            (format_case(failure.case, limits["failures"] // len(failures)), failure.cause)
            for failure in evidence.failures
        ],
        passes=[
            format_case(case, limits["passes"] // len(evidence.passes), has_verdict=False)
            for case in evidence.passes
        ],
        allows_procedure=len(evidence.passes) >= MIN_PROCEDURE_PASSES,
    )
    select_rules = partial(_select_rules, request, evidence)

    def validate_fields(reply: _CandidateReply) -> _CandidateReply:
        select_rules(reply)
        return reply

    return select_rules(session.request_json(prompt, _CandidateReply, validate_fields))


def _select_rules(
    request: WriterRequest, evidence: RuleEvidence, reply: _CandidateReply
) -> list[str]:
    """Return the acceptable texts in `reply`. Raise `InvalidReplyError` if all are rejected."""
    texts = [_remove_examples(text, evidence) for text in reply.rules[:MAX_CANDIDATES]]
    steps = reply.procedure or []
    if len(steps) >= MIN_PROCEDURE_STEPS and len(evidence.passes) >= MIN_PROCEDURE_PASSES:
        # With no other text, a skill gains most from a procedure.
        index = len(texts) if evidence.user_text or request.rules else min(1, len(texts))
        texts.insert(index, _format_procedure(steps))
    reasons = {text: _find_rejection_reason(text, request, evidence) for text in texts}
    if texts and all(reasons.values()):
        raise InvalidReplyError(f"no rule is acceptable; of the first, {reasons[texts[0]]}")
    return [text for text, reason in reasons.items() if not reason]


def _find_rejection_reason(rule: str, request: WriterRequest, evidence: RuleEvidence) -> str:
    if text := find_unsafe_text(rule, evidence.user_text, evidence.cases):
        return f'"{text}" is not in the instructions or the tasks'
    if values := find_task_values(rule, evidence.cases, identifiers=True):
        return f'"{values[0]}" is from a single task; give no examples'
    return validate_reply(rule, request)[1]


def _remove_examples(rule: str, evidence: RuleEvidence) -> str:
    """Return `rule` on one line, without the examples and later sentences that quote one task."""

    def filter_part(part: str) -> str:
        return "" if find_task_values(part, evidence.cases, identifiers=True) else part

    # A harness would substitute `$5`, and its escaped form is hard to read.
    rule = re.sub(r"\$(\d+(?:[.,]\d+)*)", r"\1 dollars", redaction.normalize_whitespace(rule))
    rule = _EXAMPLE_PATTERN.sub(lambda match: filter_part(match[0]), rule)
    first_sentence, *other_sentences = _SENTENCE_BOUNDARY_PATTERN.split(rule)
    return " ".join(filter(None, [first_sentence, *map(filter_part, other_sentences)]))


def _format_procedure(steps: Sequence[str]) -> str:
    clauses = (redaction.normalize_whitespace(step).strip(".;") for step in steps)
    numbered = (f"({number}) {clause}" for number, clause in enumerate(clauses, 1))
    return f"Work in this order: {'; '.join(numbered)}."


def _review_candidates(
    session: ModelSession, request: WriterRequest, evidence: RuleEvidence, candidates: list[str]
) -> list[str]:
    """Return the `candidates` in which a second call, which sees no run, finds no problem."""
    if not candidates:
        return []
    rules = _list_other_rules(request)
    max_length = session.max_prompt_length - TEMPLATE_LENGTH - sum(map(len, rules + candidates))
    instructions = shorten_text(evidence.instructions, max_length)
    prompt = render_template(
        "review.prompt.j2", None, instructions=instructions, rules=rules, candidates=candidates
    )
    sources = {
        "contradicts": "\n".join([instructions, *rules]),
        "repeats": "\n".join([instructions, *rules]),
        "unsafe": "\n".join(candidates),
    }

    def validate_fields(reply: _ReviewReply) -> _ReviewReply:
        if not all(is_quoted_from(x.quote, sources[x.kind]) for x in reply.problems):
            raise InvalidReplyError("a quote is not in the text; list only real problems")
        return reply

    problems = session.request_json(prompt, _ReviewReply, validate_fields).problems
    rejected_numbers = {problem.candidate for problem in problems}
    return [text for number, text in enumerate(candidates, 1) if number not in rejected_numbers]
