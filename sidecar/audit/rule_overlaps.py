"""Compare learned rules with the user's text and with each other, without a model."""

from collections.abc import Iterable, Sequence
from itertools import combinations
from pathlib import Path

from bayes.ledger_entries import RuleEntry
from sidecar.audit.claims import (
    Claim,
    LocatedClaim,
    extract_file_claims,
    extract_rule_claims,
    is_instance_of,
)
from sidecar.audit.finding import Finding, format_quote
from sidecar.audit.instruction_files import InstructionFile, InstructionLoader
from sidecar.core.formatting import SHORT_ID_LENGTH

MIN_SHARED_WORD_RATIO = 0.8
MIN_REPEATED_WORDS = 3  # for a clause that is contained in a longer one


class OverlapFinder:
    """Compares rules with the instruction files that apply to the whole project at `root`."""

    def __init__(self, root: Path) -> None:
        self._loader = InstructionLoader(root)
        self._files = [file for file in self._loader.load_root_files() if file.harnesses]

    def find_overlap(self, rule: str, skill_path: str = "") -> Finding | None:
        """Return a suggested edit to the line that `rule` contradicts, or else that it repeats.

        `skill_path` is the skill.md of the rule's skill, which is compared too.
        """
        skill_file = self._loader.load_file(skill_path, "skill", "") if skill_path else None
        files = [*self._files, skill_file] if skill_file else self._files
        rule_claims = extract_rule_claims(rule)
        # This runs after each wrapped run, so only the passages that might overlap are parsed.
        search_terms = {term for claim in rule_claims for term in _list_search_terms(claim)}
        return _find_overlap(rule, rule_claims, extract_file_claims(files, search_terms))


def find_rule_overlaps(root: Path, rules: Iterable[str]) -> dict[str, Finding]:
    """Return a suggested edit for each of `rules` that overlaps the root instruction files."""
    finder = OverlapFinder(root)
    return {rule: finding for rule in rules if (finding := finder.find_overlap(rule))}


def _list_search_terms(claim: Claim) -> list[str]:
    """Return lowercase terms of which a passage has at least one if it overlaps `claim`."""
    programs = [command[0].lower() for command in claim.commands]
    absent_count = int(len(claim.words) * (1 - MIN_SHARED_WORD_RATIO) + 0.01)
    return programs or sorted(claim.words, key=len)[-absent_count - 1 :]


def _find_overlap(
    rule: str, rule_claims: list[Claim], user_claims: Sequence[LocatedClaim]
) -> Finding | None:
    # A sentence states a policy, of which a code block is only an example.
    ordered_claims = sorted(user_claims, key=lambda located: located[1].is_code)
    for file, claim in ordered_claims:
        if _is_contradiction(rule_claims, claim):
            return build_overlap_finding(rule, file, claim.line, claim.text, is_contradiction=True)
    # A negative clause beside a positive one gives the reason for it.
    main_claims = [claim for claim in rule_claims if not claim.is_negative] or rule_claims
    repeated_claims = [
        next((located for located in ordered_claims if _is_repetition(main, located[1])), None)
        for main in main_claims
    ]
    if repeated_claims and all(repeated_claims) and (first := repeated_claims[0]):
        file, claim = first
        return build_overlap_finding(rule, file, claim.line, claim.text, is_contradiction=False)
    return None


def build_overlap_finding(
    rule: str, file: InstructionFile, line: int, quote: str, *, is_contradiction: bool
) -> Finding:
    """Return the finding that suggests `rule` as an edit to `quote`, at `line` of `file`."""
    if is_contradiction:
        message = (
            f"a learned rule contradicts {format_quote(quote)}; merge it into this line: {rule}"
        )
        return Finding(file.path, line, "contradicting_rule", message)
    message = f"agents still miss {format_quote(quote)}; move it up, or reword it as: {rule}"
    return Finding(file.path, line, "repeating_rule", message)


def describe_rule_contradictions(rules: Iterable[RuleEntry]) -> list[str]:
    """Return a note for each pair of active `rules` that contradict each other."""
    active_rules = [(rule, extract_rule_claims(rule.text)) for rule in rules if rule.is_active]
    notes = []
    for (first, first_claims), (second, second_claims) in combinations(active_rules, 2):
        is_contradiction = any(
            _is_contradiction(first_claims, claim) for claim in second_claims
        ) or any(_is_contradiction(second_claims, claim) for claim in first_claims)
        if is_contradiction:
            notes.append(
                f"rules {first.id[:SHORT_ID_LENGTH]} and {second.id[:SHORT_ID_LENGTH]} contradict "
                f"each other ({format_quote(first.text)}, {format_quote(second.text)}); "
                "remove one with: ba-sidecar drop ID"
            )
    return notes


def _is_contradiction(rule_claims: list[Claim], other: Claim) -> bool:
    """Return whether one of `rule_claims` says the opposite of `other`, under no condition."""
    for claim in rule_claims:
        if claim.is_negative == other.is_negative or claim.is_conditional or other.is_conditional:
            continue
        if claim.words == other.words or _has_opposed_command(claim, other, rule_claims):
            return True
    return False


def _has_opposed_command(claim: Claim, other: Claim, rule_claims: list[Claim]) -> bool:
    """Return whether one of `claim` and `other` recommends a command that the other forbids."""
    negative, positive = (claim, other) if claim.is_negative else (other, claim)
    # A longer clause forbids something about the command, as in "never commit before `make`".
    if not _is_about_commands(negative):
        return False
    alternatives = [
        command for own in rule_claims if not own.is_negative for command in own.commands
    ]
    for forbidden in negative.commands:
        if claim is negative and any(is_instance_of(own, forbidden) for own in alternatives):
            continue
        if positive.names_command(forbidden) or positive.requires_prefix_of(forbidden):
            return True
    return False


def _is_about_commands(claim: Claim) -> bool:
    """Return whether `claim` says no more than that its commands fail, or are not to be used."""
    return _get_prose_words(claim) <= {"found", "work", "find", "project", "import", "what", "use"}


def _get_prose_words(claim: Claim) -> frozenset[str]:
    """Return the words of `claim` that are not in its commands."""
    code = " ".join(word for command in claim.commands for word in command).lower()
    return frozenset(word for word in claim.words if word not in code)


def _is_repetition(claim: Claim, other: Claim) -> bool:
    """Return whether `other` already says what `claim` says."""
    if claim.is_negative != other.is_negative:
        return False
    if not all(map(other.names_command, claim.commands)):
        return False
    if claim.commands:
        return claim.words <= other.words
    shared_count = len(claim.words & other.words)
    if len(claim.words) < MIN_REPEATED_WORDS:
        return claim.words == other.words
    has_same_subject = 2 * shared_count >= len(other.words)
    return has_same_subject and shared_count >= MIN_SHARED_WORD_RATIO * len(claim.words)
