"""Look up runs, skills and rules from the user's arguments."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from bayes.ledger_entries import RuleEntry, RunEntry
from bayes.skill_state import SkillState
from sidecar.core import redaction
from sidecar.core.errors import SidecarError, suggest_close_match
from sidecar.core.skill_names import resolve_skill_id
from sidecar.store.state import ProjectState
from wrappers.episode import parse_timestamp

MIN_ID_PREFIX_LENGTH = 4
MAX_SUGGESTIONS = 5


class RunFilter(Struct, frozen=True, kw_only=True):
    """Selects the runs that match every non-empty field. Any value in a sequence may match."""

    skills: Sequence[str] = ()
    tasks: Sequence[str] = ()
    labels: Sequence[str] = ()
    models: Sequence[str] = ()
    outcomes: Sequence[str] = ()
    since: datetime | None = None
    until: datetime | None = None

    def matches_run(self, entry: RunEntry) -> bool:
        run = entry.diagnosed_trajectory
        stumble_labels = [stumble.failure_mode for stumble in run.stumbles or ()]
        criteria = (
            (self.skills, entry.offers_by_skill or [run.skill_id]),
            (self.tasks, [run.task_id]),
            (self.labels, [*run.failure_modes, *stumble_labels]),
            (self.models, [run.model]),
            (self.outcomes, [run.outcome]),
        )
        for requested_values, run_values in criteria:
            if requested_values and set(requested_values).isdisjoint(run_values):
                return False
        if self.since and get_run_timestamp(entry) < self.since.timestamp():
            return False
        return not (self.until and get_run_timestamp(entry) >= self.until.timestamp())


def get_run_timestamp(entry: RunEntry) -> float:
    """Return the run's `created_at` in epoch seconds, or else the time when it was recorded."""
    return parse_timestamp(entry.trajectory.created_at) or entry.timestamp_us / 1e6


def find_skill(state: ProjectState, name: str) -> SkillState:
    """Return the skill with the id or directory name `name`. For a split skill, its parent."""
    aliases = state.get_skill_aliases()
    if variant := aliases.get(resolve_skill_id(name.strip(), aliases)):
        skill_id, _ = variant
        return state.skills[skill_id]
    hint = suggest_close_match(name, aliases) or "ba-sidecar status lists them"
    raise SidecarError(f"{name}: no such skill; {hint}")


def find_rule(state: ProjectState, name: str) -> RuleEntry:
    """Return the one rule whose id starts with `name`, or whose text contains it.

    The form SKILL:ID distinguishes identical rules of different skills.
    """
    skill_name, _, rule_name = name.partition(":")
    skills = list(state.get_managed_skills().values())
    if rule_name and skill_name in state.get_skill_aliases():
        skills = [find_skill(state, skill_name)]
        name = rule_name
    rules = [rule for skill in skills for rule in skill.get_context_rules()]
    matches = _match_rules(rules, redaction.normalize_whitespace(name).lower())
    if not matches:
        raise SidecarError(f"{name}: no such rule or skill; ba-sidecar status shows their ids")
    if len({(rule.skill_id, rule.text) for rule in matches}) == 1:
        return max(matches, key=lambda rule: (rule.overrule_timestamp_us, rule.state != "dropped"))
    suggestions = "".join(
        f"\n  {rule.skill_id}:{rule.id}  {rule.state:7} {redaction.truncate_text(rule.text, 60)}"
        for rule in matches[:MAX_SUGGESTIONS]
    )
    raise SidecarError(f"{name}: matches {len(matches)} rules; specify one:{suggestions}")


def _match_rules(rules: list[RuleEntry], query: str) -> list[RuleEntry]:
    """Return the `rules` that match `query` by id prefix, else by exact text, else by substring."""
    id_matches = [rule for rule in rules if rule.id.startswith(query)]
    if id_matches and len(query) >= MIN_ID_PREFIX_LENGTH:
        return id_matches
    if exact_matches := [rule for rule in rules if query == rule.text.lower()]:
        return exact_matches
    return [rule for rule in rules if query and query in rule.text.lower()]
