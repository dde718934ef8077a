"""Format proposed and approved corrections for the terminal."""

from collections.abc import Sequence

from sidecar.api.corrections import ApprovedCorrection, CorrectionProposal
from sidecar.core.formatting import format_count
from sidecar.reporting.terminal import (
    format_bold,
    get_terminal_width,
    truncate_to_width,
    wrap_text,
)

MAX_LISTED_CORRECTIONS = 2  # of each kind, unless all are requested


def format_proposal(proposal: CorrectionProposal, show_all: bool = False) -> list[str]:
    """Return the id and the whole rule, then the recurrence and the quotation.

    The quotation is truncated to one line unless `show_all`.
    """
    proposal_id = truncate_to_width(proposal.id, 12)
    indent = " " * (len(proposal_id) + 3)
    evidence = f'in {format_count(proposal.conversations, "conversation")}: "{proposal.quote}"'
    if not show_all:
        evidence = truncate_to_width(evidence, get_terminal_width() - len(indent))
    lines = [*wrap_text(proposal.rule, f"  {proposal_id} "), *wrap_text(evidence, indent)]
    if proposal.contradicts:
        lines += wrap_text(f"contradicts {proposal.contradicts}", indent)
    return lines


def format_corrections(
    proposals: Sequence[CorrectionProposal], approved: Sequence[ApprovedCorrection], show_all: bool
) -> list[str]:
    """Return the section of `status` on corrections, which is empty if there are none."""
    limit = None if show_all else MAX_LISTED_CORRECTIONS
    lines = []
    if proposals:
        lines.append(format_bold(format_count(len(proposals), "proposed correction")))
        for proposal in proposals[:limit]:
            lines += format_proposal(proposal, show_all)
    if approved:
        repeated = sorted(
            (item for item in approved if item.repeated), key=lambda item: -item.repeated
        )
        title = format_bold(format_count(len(approved), "approved correction"))
        lines.append(f"{title}, {len(repeated) or 'none'} repeated since")
        for item in repeated[:limit]:
            count = format_count(item.repeated, "conversation")
            lines += wrap_text(f"repeated in {count}: {item.rule}", "  ", hanging_indent=2)
    return ["", *lines] if lines else []
