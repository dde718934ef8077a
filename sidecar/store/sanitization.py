"""Reduce a run to what may be committed: no prompts, transcripts, answers or secrets."""

import re
from functools import lru_cache

from bayes import Trajectory
from bayes.features import to_feature_value
from bayes.hashing import compute_digest
from bayes.ledger_entries import Diagnosis
from bayes.trajectory import CAUSE_PREFIX, STUMBLE_PREFIX, FailureFinding, StumbleRecord
from sidecar.core import answer_masking, redaction
from sidecar.core.personal_data import PERSONAL_NUMBER_NAME, replace_personal_numbers
lazy from sidecar.findings.messages import mask_tool_message

MAX_ITEMS_PER_RUN = 100  # applies separately to labels, findings and stumbles

_PRIVATE_KEY_PATTERN = re.compile(
    r"prompt|question|query|instruction|input|output|response|prediction"
    r"|answer|expected|gold|got|solution|truth|target|label|reference",
    re.IGNORECASE,
)
# An apostrophe inside a word ends no quotation, and a truncated one ends with the text.
_QUOTATION_PATTERN = re.compile(
    r"""(?<!\w)(?:"[^"]*"?|\u201c[^\u201d]*\u201d?|`[^`]*`"""
    r"|['\u2018](?:[^'\u2018\u2019]|(?<=\w)['\u2019](?=\w))*+['\u2019])"
)
_MIN_MASKED_QUOTATION_WORDS = 4
_DIGEST_PATTERN = re.compile(r"#[0-9a-f]{8}")  # a value that is already sanitized
# The values of these keys are too few for a digest to hide them. It matches a snake-case key.
_PERSONAL_KEY_PATTERN = re.compile(
    rf"(?:^|_)(?:{PERSONAL_NUMBER_NAME}|card|pin|otp|dob|birth\w*|zip(?:_?code)?|post(?:al)?_?code)$"
)
# These keys name a person or a machine, even if the value looks like a category.
_IDENTITY_KEY_PATTERN = re.compile(
    r"(?:^|_)(?:user|login|author|owner|assignee|reviewer|person|patient|customer|client|employee"
    r"|student|member|account|tenant|company|contact|sender|recipient|e?mail|host|address|ip"
    r"|street|city|diagnosis|age|salary)(?:_?(?:name|id))?$|^(?:first|last|full|sur|nick)?_?name$"
)
_CATEGORY_PATTERN = re.compile(
    r"|True|False|[A-Z]{1,3}\d?|-?\d{1,3}(?:\.\d{1,4})?|v?\d{1,2}(?:\.\d{1,3}){1,2}"
    # At most 40 characters of lower-case words and short numbers, such as gpt-5.1 or us-east-1.
    r"|(?!.{41}|.*\d{4})[a-z](?:[a-z\d_-]|(?<=\d)\.(?=\d))*",
    re.ASCII,
)


def sanitize_trajectory(run: Trajectory) -> Trajectory:
    """Return a sanitized copy of `run`, without its skill id and context.

    The caller sets those two, because they depend on the project's state.
    """
    labels = tuple(map(redaction.sanitize_label, run.failure_modes[:MAX_ITEMS_PER_RUN]))
    feedback = ""
    guardrail = ""
    # Messages are stored only if a rule could be written from them.
    if labels or run.outcome == "failure":
        if run.feedback:
            feedback = _sanitize_feedback(labels[0] if labels else "", run.feedback)
        if run.guardrail:
            guardrail = _sanitize_guardrail(run.guardrail)
    features = {}
    for key, value in run.metadata.items():
        if (text := to_feature_value(value)) is not None:
            name, text = _sanitize_feature(key, text)
            features[name] = text
    findings = run.findings
    if findings:
        findings = tuple(map(_sanitize_finding, findings[:MAX_ITEMS_PER_RUN]))
    # None (unknown) must stay distinct from an empty tuple (no stumbles).
    stumbles = run.stumbles
    if stumbles:
        stumbles = tuple(map(_sanitize_stumble, stumbles[:MAX_ITEMS_PER_RUN]))
    return Trajectory(
        task_id=redaction.sanitize_identifier(run.task_id) or "?",
        outcome=run.outcome,
        failure_modes=labels,
        feedback=feedback,
        guardrail=guardrail,
        input_tokens=run.input_tokens,
        output_tokens=run.output_tokens,
        total_tokens=run.total_tokens,
        turns=run.turns,
        elapsed_seconds=run.elapsed_seconds,
        run_id=redaction.sanitize_identifier(run.run_id) if run.run_id else "",
        offer_id=redaction.sanitize_name(run.offer_id) if run.offer_id else "",
        harness=redaction.sanitize_name(run.harness) if run.harness else "",
        model=redaction.sanitize_name(run.model) if run.model else "",
        created_at=redaction.sanitize_identifier(run.created_at) if run.created_at else "",
        metadata=features,
        findings=findings,
        stumbles=stumbles,
        attempt=redaction.sanitize_identifier(run.attempt) if run.attempt else "",
        arm=redaction.sanitize_name(run.arm) if run.arm else "",
        score=run.score,
    )


def sanitize_diagnosis(diagnosis: Diagnosis) -> Diagnosis:
    """Return a sanitized copy of `diagnosis`, whose label starts with `CAUSE_PREFIX`."""
    label = redaction.sanitize_label(CAUSE_PREFIX + diagnosis.label.removeprefix(CAUSE_PREFIX))
    description = _sanitize_guardrail(diagnosis.description)
    return Diagnosis(label, description, diagnosis.is_preventable)


def _mask_long_quotation(match: re.Match[str]) -> str:
    """Return a placeholder for a quotation that is long enough to be part of an answer."""
    is_long = len(match[0].split()) >= _MIN_MASKED_QUOTATION_WORDS
    return answer_masking.MASK_PLACEHOLDER if is_long else match[0]


def _sanitize_stumble(stumble: StumbleRecord) -> StumbleRecord:
    label = STUMBLE_PREFIX + stumble.failure_mode.removeprefix(STUMBLE_PREFIX)
    guardrail = _sanitize_guardrail(stumble.guardrail)
    return StumbleRecord(redaction.sanitize_name(label), guardrail, stumble.calls, stumble.tokens)


def _sanitize_finding(finding: FailureFinding) -> FailureFinding:
    label = redaction.sanitize_label(finding.failure_mode)
    feedback = _sanitize_feedback(label, finding.feedback)
    return FailureFinding(label, feedback, _sanitize_guardrail(finding.guardrail))


@lru_cache(maxsize=1024)
def _sanitize_feedback(label: str, text: str) -> str:
    text = _QUOTATION_PATTERN.sub(_mask_long_quotation, text)
    # The feedback for a derived label is a tool's message, which contains task-specific values.
    if redaction.DERIVED_LABEL_PATTERN.fullmatch(label):
        return mask_tool_message(label, redaction.sanitize_line(text))
    if text.lstrip().startswith("Traceback (most recent call last)"):
        text = text.rstrip().rpartition("\n")[2]
    return answer_masking.mask_answers(redaction.sanitize_line(text))


@lru_cache(maxsize=1024)
def _sanitize_guardrail(text: str) -> str:
    return answer_masking.mask_stated_answer(redaction.sanitize_line(text))


@lru_cache(maxsize=4096)
def _sanitize_feature(key: str, value: str) -> tuple[str, str]:
    """Return the sanitized `key` and `value`, with a digest unless `value` is a category.

    A belief only compares values for equality, so a digest is sufficient.
    """
    name, is_secret, is_private = _classify_feature_key(key)
    placeholder = redaction.REDACTED_PLACEHOLDER
    if is_secret or value == placeholder or replace_personal_numbers(value, "") != value:
        return name, placeholder
    if _DIGEST_PATTERN.fullmatch(value):
        return name, value
    if not is_private and _CATEGORY_PATTERN.fullmatch(value):
        return name, redaction.sanitize_name(value)
    return name, f"#{compute_digest(value, size_bytes=4)}"


@lru_cache(maxsize=1024)
def _classify_feature_key(key: str) -> tuple[str, bool, bool]:
    """Return the sanitized `key`, whether to omit its values, and whether to digest them all."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", key).lower()
    is_secret = redaction.SECRET_NAME_PATTERN.search(key) or _PERSONAL_KEY_PATTERN.search(words)
    is_private = _PRIVATE_KEY_PATTERN.search(key) or _IDENTITY_KEY_PATTERN.search(words)
    return redaction.sanitize_name(key), bool(is_secret), bool(is_private)
