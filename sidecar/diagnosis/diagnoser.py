"""Ask a model for the cause of one failed run, and which failure modes are duplicates."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec import Struct, structs

from bayes.ledger_entries import Diagnosis
from bayes.trajectory import CAUSE_PREFIX
from sidecar.core import redaction
from sidecar.core.answer_masking import MASK_PLACEHOLDER
from sidecar.core.text_shortening import shorten_text
from sidecar.diagnosis.cases import RunCase
from sidecar.diagnosis.condensing import divide_length, format_case
from sidecar.diagnosis.task_values import find_task_values
from sidecar.findings.specificity import is_placeholder_label
from sidecar.llm.quotations import is_quoted_from
from sidecar.llm.session import InvalidReplyError, ModelSession
from sidecar.project.templates import render_template
from sidecar.store.sanitization import sanitize_diagnosis

MAX_LISTED_MODES = 40
MAX_LABEL_WORDS = 7
MAX_CAUSE_LENGTH = 600
TEMPLATE_LENGTH = 1900  # an upper bound on the fixed text of a prompt
_SECTION_WEIGHTS = {"instructions": 2.0, "modes": 1.5, "failure": 7.0, "contrast": 2.0}


class FailureMode(Struct):
    """A diagnosed failure mode of one skill."""

    description: str
    run_count: int = 0
    has_rule: bool = False


class DiagnosisReply(Struct):
    """The model's diagnosis of one run."""

    cause: str
    quote: str
    failure_mode: str
    preventable: bool
    description: str = ""

    def to_diagnosis(self) -> Diagnosis:
        """Return the part that may be committed."""
        return sanitize_diagnosis(Diagnosis(self.failure_mode, self.description, self.preventable))


class _MergeReply(Struct):
    duplicates: list[list[str]]  # groups of names that mean the same


def compute_diagnosis_key(session: ModelSession, case: RunCase) -> str:
    """Return the cache key of `case`. It omits the failure modes, which change between requests."""
    return session.compute_cache_key("diagnosis", case)


def diagnose_case(
    session: ModelSession, case: RunCase, contrast: RunCase | None, modes: Mapping[str, FailureMode]
) -> DiagnosisReply:
    """Return the validated diagnosis of `case`. `contrast` is a run that passed."""
    prompt, quotable_text = build_diagnosis_prompt(session, case, contrast, modes)
    cases = [case, contrast] if contrast else [case]
    validate = partial(_validate_diagnosis, quotable_text, cases, modes)
    key = compute_diagnosis_key(session, case)
    return session.request_json(prompt, DiagnosisReply, validate, key)


def build_diagnosis_prompt(
    session: ModelSession, case: RunCase, contrast: RunCase | None, modes: Mapping[str, FailureMode]
) -> tuple[str, str]:
    """Return the prompt for `case`, and the part of it from which the model may quote."""
    max_length = session.max_prompt_length - TEMPLATE_LENGTH
    texts = {
        "instructions": case.instructions,
        "modes": _format_modes(modes),
        "failure": format_case(case, max_length),
        "contrast": format_case(contrast, max_length // 5, has_verdict=False) if contrast else "",
    }
    lengths = divide_length(texts, _SECTION_WEIGHTS, max_length)
    texts["instructions"] = shorten_text(case.instructions, lengths["instructions"])
    texts["modes"] = (texts["modes"] + "\n")[: lengths["modes"] + 1].rpartition("\n")[0]
    texts["failure"] = format_case(case, lengths["failure"] + 100)
    if contrast:
        texts["contrast"] = format_case(contrast, lengths["contrast"] + 100, has_verdict=False)
    is_same_task = bool(contrast and contrast.task_id == case.task_id)
    prompt = render_template("diagnose.prompt.j2", None, **texts, is_same_task=is_same_task)
    return prompt, "\n".join(texts[name] for name in ("instructions", "failure", "contrast"))


def find_duplicate_modes(session: ModelSession, modes: Mapping[str, FailureMode]) -> dict[str, str]:
    """Map the label of each duplicate in `modes` to the label that replaces it.

    A label that has a rule is never replaced, since its trial would lose its evidence.
    """
    if len(modes) < 2:
        return {}
    listed_modes = shorten_text(_format_modes(modes), session.max_prompt_length - TEMPLATE_LENGTH)
    prompt = render_template("merge.prompt.j2", None, modes=listed_modes)
    key = session.compute_cache_key("merge", sorted(modes))
    try:
        groups = session.request_json(prompt, _MergeReply, cache_key=key).duplicates
    except InvalidReplyError:
        return {}
    replacements: dict[str, str] = {}
    for names in groups:
        grouped_labels = {*replacements, *replacements.values()}
        labels = [x for x in map(_to_label, names) if x in modes and x not in grouped_labels]
        # The model lists the best name first.
        kept_label = max(labels, key=lambda label: modes[label].has_rule, default="")
        replacements |= {x: kept_label for x in labels if x != kept_label and not modes[x].has_rule}
    # Asking again about the remaining modes would merge them further on every call.
    remaining_key = session.compute_cache_key("merge", sorted(modes.keys() - replacements))
    if replacements and not session.is_cached(remaining_key):
        session.save_value(remaining_key, _MergeReply([]))
    return replacements


def _format_modes(modes: Mapping[str, FailureMode]) -> str:
    """Return a line for each of the most frequent `modes`."""
    labels = sorted(modes, key=lambda label: (-modes[label].run_count, label))[:MAX_LISTED_MODES]
    return "\n".join(
        f"- {label.removeprefix(CAUSE_PREFIX)}: {modes[label].description}" for label in labels
    )


def _to_label(name: str) -> str:
    """Return the label for a name from the model, without numbers: they come from one task."""
    words = re.findall(r"[^\W_]+", name.removeprefix(CAUSE_PREFIX).lower())
    return CAUSE_PREFIX + "_".join([word for word in words if word.isalpha()][:MAX_LABEL_WORDS])


def _validate_diagnosis(
    quotable_text: str,
    cases: Sequence[RunCase],
    modes: Mapping[str, FailureMode],
    reply: DiagnosisReply,
) -> DiagnosisReply:
    """Return `reply` normalized, or raise `InvalidReplyError`."""
    if not is_quoted_from(reply.quote, quotable_text):
        raise InvalidReplyError("its quote is not in the run; copy a few words exactly")
    label = _to_label(reply.failure_mode)
    name = label.removeprefix(CAUSE_PREFIX)
    if label in modes:
        description = modes[label].description
    elif not name or is_placeholder_label(name):
        raise InvalidReplyError("its failure_mode does not name a kind of mistake")
    elif find_task_values(name.replace("_", " "), cases, identifiers=False):
        raise InvalidReplyError("its failure_mode holds the answer to this task")
    elif not reply.description.strip():
        raise InvalidReplyError("a new failure_mode needs a description")
    else:
        description = _mask_task_values(reply.description, cases)
    cause = redaction.redact_secrets(redaction.normalize_whitespace(reply.cause))
    if not cause:
        raise InvalidReplyError("its cause is empty")
    return structs.replace(
        reply,
        cause=redaction.truncate_text(cause, MAX_CAUSE_LENGTH),
        quote=redaction.sanitize_line(reply.quote),
        failure_mode=label,
        description=description,
    )


def _mask_task_values(description: str, cases: Sequence[RunCase]) -> str:
    values = find_task_values(description, cases, identifiers=False)
    for value in sorted(values, key=len, reverse=True):
        pattern = rf"(?<!\w){re.escape(value)}(?!\w)"
        description = re.sub(pattern, MASK_PLACEHOLDER, description, flags=re.IGNORECASE)
    return description
