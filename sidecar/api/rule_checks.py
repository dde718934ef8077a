"""Connect the audit's comparison of rules to a backend's skills."""

from bayes.ledger_entries import RuleEntry
from sidecar.api.backends import Backend, ProjectBackend
from sidecar.evolve.status import SkillStatus
lazy from sidecar.audit.rule_overlaps import OverlapFinder, describe_rule_contradictions


class RuleChecker:
    """Compares rules with the user's text. An instance is valid for one transaction."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._finder: OverlapFinder | None = None

    def describe_overlap(self, rule: RuleEntry) -> str:
        """Return the location and the edit that replace `rule`, or "" if it may be offered.

        A rule that the user wrote or overruled is the user's own decision.
        """
        is_from_user = rule.source in ("catalogue", "person") or rule.overrule_timestamp_us
        if is_from_user or not isinstance(self._backend, ProjectBackend):
            return ""
        self._finder = self._finder or OverlapFinder(self._backend.root)
        source_path = self._backend.project.get_source_path(rule.skill_id)
        finding = self._finder.find_overlap(rule.text, source_path)
        return f"{finding.location}: {finding.message}" if finding else ""

    def add_notes(self, statuses: list[SkillStatus]) -> list[SkillStatus]:
        """Return `statuses`, with a note on each overlap and each pair of contradictory rules."""
        for status in statuses:
            skill = self._backend.store.state.skills.get(status.id)
            if skill and skill.rules and not skill.is_withdrawn:
                rules = [rule for rule in skill.get_context_rules() if rule.state != "dropped"]
                status.notes += filter(None, map(self.describe_overlap, rules))
                status.notes += describe_rule_contradictions(rules)
        return statuses
