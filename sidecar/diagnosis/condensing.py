"""Fit a run into a number of characters, keeping its errors, its writes and its ending."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from sidecar.core.text_shortening import allocate_lengths, shorten_text
from sidecar.diagnosis.cases import RunCase, Step, StepKind

ENDING_STEP_COUNT = 4
ENDING_WEIGHT = 5.0
MIN_STEP_LENGTH = 120  # steps are omitted until the others can have this mean length
STEP_OVERHEAD = 12  # for a step's prefix and line break

_WEIGHTS: dict[StepKind, float] = {
    "write": 4,
    "user": 3,
    "error": 3,
    "harness": 3,
    "agent": 1.5,
    "call": 1.5,
    "result": 1,
}
_SECTION_WEIGHTS = {"Task": 2.0, "Steps": 5.0, "Patch": 1.5, "Verifier": 2.0, "Expected": 2.0}


def format_case(case: RunCase, max_length: int, *, has_verdict: bool = True) -> str:
    """Return `case` in about `max_length` characters, with the evidence if `has_verdict`."""
    sections = {"Task": case.task, "Steps": _format_steps(case.steps), "Patch": case.diff}
    if has_verdict:
        sections |= {"Verifier": case.evidence, "Expected": case.expected}
    lengths = divide_length(sections, _SECTION_WEIGHTS, max_length - STEP_OVERHEAD * len(sections))
    texts = {title: shorten_text(text, lengths[title]) for title, text in sections.items()}
    texts["Steps"] = _condense_steps(case.steps, lengths["Steps"])
    return "\n".join(f"{title}:\n{text}" for title, text in texts.items() if text)


def divide_length(
    texts: Mapping[str, str], weights: Mapping[str, float], total: int
) -> dict[str, int]:
    """Return the share of `total` characters for each of `texts`, by name."""
    lengths = allocate_lengths(list(map(len, texts.values())), [weights[x] for x in texts], total)
    return dict(zip(texts, lengths, strict=True))


def _condense_steps(steps: Sequence[Step], max_length: int) -> str:
    """Return `steps` in about `max_length` characters. Early steps of low weight go first."""
    text = _format_steps(steps)
    if len(text) <= max_length:
        return text
    weights = [_WEIGHTS[step.kind] for step in steps]
    weights[-ENDING_STEP_COUNT:] = [ENDING_WEIGHT] * min(len(steps), ENDING_STEP_COUNT)
    kept_indexes: list[int] = []
    required_length = 0
    for index in sorted(range(len(steps)), key=lambda index: (-weights[index], -index)):
        required_length += min(len(steps[index].text), MIN_STEP_LENGTH) + 3 * STEP_OVERHEAD
        if required_length > max_length and kept_indexes:
            break
        kept_indexes.append(index)
    gap_count = len({index + 1 for index in kept_indexes} - set(kept_indexes))
    lengths = allocate_lengths(
        [len(steps[index].text) for index in kept_indexes],
        [weights[index] for index in kept_indexes],
        max_length - STEP_OVERHEAD * (len(kept_indexes) + 2 * gap_count),
    )
    lengths_by_index = dict(zip(kept_indexes, lengths, strict=True))
    lines = []
    for is_kept, indexes in groupby(range(len(steps)), key=lengths_by_index.__contains__):
        if not is_kept:
            lines.append(f"[steps omitted: {len(list(indexes))}]")
            continue
        for index in indexes:
            text = shorten_text(steps[index].text, lengths_by_index[index])
            lines.append(_format_steps([Step(steps[index].kind, text)]))
    return "\n".join(lines)


def _format_steps(steps: Sequence[Step]) -> str:
    return "\n".join(
        f"[{'call' if step.kind == 'write' else step.kind}] {step.text}" for step in steps
    )
