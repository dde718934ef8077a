"""The `review` command, and the corrections that `analyze`, `approve` and `drop` handle."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from sidecar.commands import common
from sidecar.core.errors import SidecarError, format_error
from wrappers.project_root import find_project_root
lazy from sidecar.api import corrections
lazy from sidecar.api.corrections import CorrectionProposal
lazy from sidecar.api.overrule_requests import require_person
lazy from sidecar.api.project_sidecar import ProjectSidecar
lazy from sidecar.corrections import collection, live
lazy from sidecar.ingest.batch import BatchReader
lazy from sidecar.llm.session import ModelSession
lazy from sidecar.project.directory import ProjectDirectory
lazy from sidecar.project.hook_settings import has_installed_hooks
lazy from sidecar.reporting import status_corrections, terminal

_ID_PATTERN = re.compile(r"c-[0-9a-f]{8}")
_CHOICES = {"a": "accept", "e": "edit", "r": "reject", "s": "skip", "q": "quit"}


def collect_corrections(
    batch: BatchReader, root: Path, session: ModelSession | None = None
) -> list[CorrectionProposal]:
    """Store the corrections in `batch`, and return those that await approval.

    Without `session`, only explicit ones are found. No file that git sees is changed.
    """
    messages = collection.list_user_messages(batch.iter_episodes())
    if session:
        # First, so that the model's wording is the one proposed.
        collection.collect_implicit(root, messages, session)
    collection.collect_explicit(root, messages)
    return corrections.list_proposals(root, {message.key for message in messages})


def estimate_correction_calls(batch: BatchReader, root: Path, session: ModelSession) -> int:
    """Estimate the number of model calls that `collect_corrections` would make."""
    messages = collection.list_user_messages(batch.iter_episodes())
    return collection.estimate_call_count(root, messages, session)


def decide_corrections(action: str, names: Sequence[str], reason: str) -> tuple[str, ...]:
    """Approve or drop the corrections among `names`, and return the other names."""
    correction_ids = list(filter(_ID_PATTERN.fullmatch, dict.fromkeys(names)))
    if not correction_ids:
        return tuple(names)
    require_person(action, correction_ids[0])
    root = common.require_project_root()
    for correction_id in correction_ids:
        corrections.check_correction_exists(root, correction_id)
    if action == "drop":
        for correction_id in correction_ids:
            _reject_correction(root, correction_id)
    else:
        sidecar = common.open_project()
        try:
            for correction_id in correction_ids:
                _approve_correction(sidecar, correction_id, reason)
        finally:
            _publish_rules(sidecar)
    return tuple(name for name in names if name not in correction_ids)


@click.command()
def review() -> None:
    """Accept, edit or reject each correction that you typed to an agent.

    An accepted correction becomes a pinned rule. A rejected one is never proposed again.
    """
    require_person("review", "corrections")
    root = find_project_root()
    live.search_queue(root, ProjectDirectory(root).load_config())
    proposals = corrections.list_proposals(root)
    if not proposals:
        common.log.info("no correction awaits review; to search your history: ba-sidecar analyze")
        return
    try:
        for number, proposal in enumerate(proposals, 1):
            lines = status_corrections.format_proposal(proposal, show_all=True)
            terminal.print_lines(["", f"{number} of {len(proposals)}", *lines])
            if not _review_proposal(root, proposal):
                break
    finally:
        # Ctrl-C must not leave an accepted rule unrendered.
        approved_ids = {approved.id for approved in corrections.list_approved(root)}
        if any(proposal.id in approved_ids for proposal in proposals):
            _publish_rules(common.open_project())


def _review_proposal(root: Path, proposal: CorrectionProposal) -> bool:
    """Ask for a decision on `proposal`, and apply it. Return False if the user quits."""
    question = ", ".join(f"[{key}]{word[1:]}" for key, word in _CHOICES.items())
    choices = click.Choice([*_CHOICES, *_CHOICES.values()], case_sensitive=False)
    while True:
        choice = click.prompt(question, default="s", type=choices, show_choices=False)[0]
        if choice == "r":
            _reject_correction(root, proposal.id)
        elif choice in "ae":
            text = _prompt_rule_text(proposal.rule) if choice == "e" else ""
            if choice == "e" and not text:
                continue
            try:
                _approve_correction(common.open_project(), proposal.id, "", text)
            except SidecarError as error:
                common.log.error(format_error(error))
                continue
        return choice != "q"


def _prompt_rule_text(rule: str) -> str:
    """Return `rule` as edited in the user's editor or, without one, a line that replaces it."""
    if sys.stdin.isatty() and (os.environ.get("VISUAL") or os.environ.get("EDITOR")):
        return (click.edit(rule, require_save=False) or "").strip()
    return str(click.prompt("rule")).strip()


def _approve_correction(
    sidecar: ProjectSidecar, correction_id: str, reason: str, text: str = ""
) -> None:
    user_name = common.read_user_name(sidecar.root)
    for line in corrections.approve_correction(sidecar, correction_id, user_name, reason, text):
        click.echo(line)


def _reject_correction(root: Path, correction_id: str) -> None:
    corrections.reject_correction(root, correction_id)
    click.echo(f"{correction_id}: dropped")


def _publish_rules(sidecar: ProjectSidecar) -> None:
    """Render and seal the approved rules."""
    common.render_and_seal(sidecar)
    if not has_installed_hooks(sidecar.root):
        common.log.info("to give these rules to every conversation: ba-sidecar init --hooks")
