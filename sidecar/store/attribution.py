"""Attribute a watched run to the skills and offers that it received."""

from bayes.ledger_entries import RunEntry
from bayes.trajectory import MANAGED_RUN_ID_PREFIX
from sidecar.core.skill_names import format_variant_id
from sidecar.store.state import ProjectState
from wrappers.episode import Episode, parse_timestamp
from wrappers.reader_protocol import ParsedRun

_HARNESSES_WITHOUT_SKILL_FILES = {
    "mini-swe-agent",
    "genericagent",
    "harbor",
    "atif",
    "inspect",
    "bayesian-agent",
}
_TIMESTAMP_TOLERANCE_SECONDS = 2


def attribute_record(
    entry: RunEntry, parsed_run: ParsedRun, file_modified_at: float, state: ProjectState
) -> bool:
    """Set the offers of `entry` from a JSON record, or from the offer rendered at its start.

    Return whether the record itself identifies the skills that the run received.
    """
    run = entry.trajectory
    reads_files = run.harness not in _HARNESSES_WITHOUT_SKILL_FILES
    if run.offer_id and not parsed_run.run.skill_id:
        entry.offers_by_skill = state.map_offers_to_skills([run.offer_id])
    elif reads_files and not (run.offer_id or run.run_id.startswith(MANAGED_RUN_ID_PREFIX)):
        ended_at = parse_timestamp(run.created_at)
        # The file's modification time is more precise, so prefer it if the two times agree.
        if not ended_at or 0 <= file_modified_at - ended_at < _TIMESTAMP_TOLERANCE_SECONDS:
            ended_at = file_modified_at
        variant_id = format_variant_id(run.skill_id, run.context)
        if variant_id not in state.rendered_offer_history:
            variant_id = run.skill_id
        run.offer_id = state.find_rendered_offer_id(variant_id, ended_at - run.elapsed_seconds)
    return bool(entry.offers_by_skill)


def attribute_episode(
    entry: RunEntry, episode: Episode, state: ProjectState, aliases: dict[str, tuple[str, str]]
) -> bool:
    """Set the offers and the loaded skills of `entry` from a transcript.

    Return whether `episode` itself identifies the skills that the run received.
    """
    run = entry.trajectory
    loaded_variants = [aliases[name] for name in episode.loaded if name in aliases]
    loaded_offers = {}
    for skill_id, context in loaded_variants:
        variant_id = format_variant_id(skill_id, context)
        offer_id = state.find_rendered_offer_id(variant_id, episode.started)
        # The stamp ends the text, so a transcript without it shows a partial read.
        loaded_offers[skill_id] = "" if episode.shows_text else offer_id
    # An offer stamp overrides a skill name, because the file may have changed during the run.
    loaded_offers |= state.map_offers_to_skills(episode.stamps)
    if episode.shows_text:
        listed_variants = [aliases[name] for name in episode.listed if name in aliases]
        entry.loaded_by_skill = {skill_id: False for skill_id, _ in listed_variants}
        mentions_skills = loaded_offers or episode.listed
        if not mentions_skills and state.find_rendered_offer_id(run.skill_id, episode.started):
            entry.loaded_by_skill = {run.skill_id: False}
        entry.loaded_by_skill |= dict.fromkeys(loaded_offers, True)
    if loaded_offers:
        entry.offers_by_skill = loaded_offers
    elif episode.shows_text or run.harness in _HARNESSES_WITHOUT_SKILL_FILES:
        entry.offers_by_skill = {run.skill_id: ""}
    else:
        offer_id = state.find_rendered_offer_id(run.skill_id, episode.started)
        entry.offers_by_skill = {run.skill_id: offer_id}
    return bool(loaded_offers)
