"""Format the fields of a skill's status, for both the terminal and the report.

templates/report.html.j2 and templates/report.md.j2 call these functions by name.
"""

from collections.abc import Iterator

from bayes.skill_state import StumbleTotals
from bayes.trajectory import STUMBLE_PREFIX
from sidecar.core.formatting import ACTIVITY_LABELS, SHORT_ID_LENGTH, format_count
from sidecar.core.redaction import truncate_text
from sidecar.evolve.status import BenefitInterval, RuleStatus, SkillStatus

RULE_STATE_ORDER = ("held", "trial", "kept", "pinned", "dropped")  # most urgent first


def get_activity_label(skill: SkillStatus) -> str:
    """Return what is happening to `skill`, such as "learning rules"."""
    return ACTIVITY_LABELS[skill.action]


def count_verified_runs(skill: SkillStatus) -> int:
    return skill.successes + skill.failures


def count_runs(skill: SkillStatus) -> int:
    """Return the number of verified runs or, if there are none, of the other runs."""
    return count_verified_runs(skill) or skill.unverified + skill.errors


def format_number(value: int | None) -> str:
    return "-" if value is None else f"{value:,}"


def format_pass_rate(skill: SkillStatus) -> str:
    """Return the pass rate and its interval, such as "80% pass (49-94)"."""
    run_count = count_verified_runs(skill)
    if not run_count:
        return "none verified"
    low, high = skill.pass_interval
    return f"{skill.successes / run_count:.0%} pass ({round(100 * low)}-{round(100 * high)})"


def list_live_rules(skill: SkillStatus) -> list[RuleStatus]:
    """Return the rules that are not dropped, in the order of `rank_rules`."""
    return [rule for rule in rank_rules(skill) if rule.state != "dropped"]


def rank_rules(skill: SkillStatus) -> list[RuleStatus]:
    """Return the rules by urgency and then by failure count, omitting replaced rules."""
    rules = [rule for rule in skill.rules if not rule.is_replaced]
    return sorted(rules, key=lambda rule: (RULE_STATE_ORDER.index(rule.state), -rule.seen))


def format_rule_counts(skill: SkillStatus) -> str:
    """Return the number of live rules in each state, such as "1 trial, 2 kept"."""
    states = [rule.state for rule in list_live_rules(skill)]
    return ", ".join(f"{states.count(state)} {state}" for state in dict.fromkeys(states))


def get_short_id(rule: RuleStatus) -> str:
    return rule.id[:SHORT_ID_LENGTH]


def format_failure_mode(rule: RuleStatus) -> str:
    return rule.failure_mode or "any failure"


def format_comparison(rule: RuleStatus) -> str:
    """Return how often the failure mode of `rule` occurred without the rule and with it."""
    effect = rule.effect
    if not effect.runs_with and rule.state == "dropped":
        return "no recent run had the rule"
    if not effect.runs_with:
        prefix = f"seen {format_count(rule.seen, 'time')}; " if rule.failure_mode else ""
        return f"{prefix}no run is known to have had the rule"
    controls = f" ({rule.control_runs} randomized)" if rule.control_runs else ""
    untreated = f"{effect.seen_without} of {format_count(effect.runs_without, 'run')} without"
    return f"{untreated}{controls}, {effect.seen_with} of {effect.runs_with} with"


def get_measured_benefit(rule: RuleStatus) -> BenefitInterval | None:
    """Return the benefit of `rule`, or None if no run had the rule and it is only the prior."""
    return rule.benefit if rule.effect.runs_with else None


def get_benefit_metric(rule: RuleStatus) -> str:
    """Return the name of the quantity that the benefit of `rule` is a change in."""
    if rule.failure_mode.startswith(STUMBLE_PREFIX):
        return "runs that avoid the stumble"
    return "pass rate"


def format_benefit(benefit: BenefitInterval, unit: str = "") -> str:
    """Return `benefit` in percentage points, such as "+12 (-3 to +25)"."""
    mean = round(100 * benefit.mean)
    low = round(100 * benefit.low)
    high = round(100 * benefit.high)
    return f"{mean:+}{unit} ({low:+} to {high:+})"


def format_savings(rule: RuleStatus) -> str:
    """Return the calls and tokens that a stumble rule saves per run, or "" if it saves none."""
    if not rule.saves or rule.saves.calls + rule.saves.tokens <= 0:
        return ""
    return f"saves about {rule.saves.calls:.1f} calls and {rule.saves.tokens:,.0f} tokens a run"


def format_rule_evidence(
    rule: RuleStatus, skill: SkillStatus, with_benefit: bool = True
) -> Iterator[str]:
    """Yield one line each for the run counts, reason, savings and budget state of `rule`."""
    if not rule.has_counts_in_reason:
        yield f"{format_failure_mode(rule)}: {format_comparison(rule)}"
    parts = [rule.reason] if rule.reason else []
    benefit = get_measured_benefit(rule)
    if with_benefit and benefit:
        parts.append(f"{get_benefit_metric(rule)} {format_benefit(benefit, ' points')}")
    if rule.state == "held":
        yield "not offered to any run until it is approved"
    elif parts:
        yield "; ".join(parts)
    if savings := format_savings(rule):
        yield savings
    if is_over_budget(rule, skill):
        yield "over rule_budget, not shown"


def is_over_budget(rule: RuleStatus, skill: SkillStatus) -> bool:
    """Return whether `rule_budget` is the reason why `rule` is not shown."""
    return not (rule.shown or rule.state in ("held", "dropped") or skill.action == "retire")


def format_stumble_totals(totals: StumbleTotals, skill: SkillStatus) -> str:
    cost = f"{format_count(totals.calls, 'call')}, {format_count(totals.tokens, 'token')}"
    runs = f"{totals.runs:,} of {format_count(skill.showing_stumbles, 'run')}"
    return f"{runs}; cost {cost} (cached included)"


def format_reason_and_notes(skill: SkillStatus) -> list[str]:
    """Return the reason for the skill's action, unless a note repeats it, and the notes."""
    notes = format_notes(skill)
    if skill.is_reason_in_notes or _is_reason_default_note(skill):
        return notes
    if notes and not skill.reason:  # a custom policy may give no reason
        return notes
    return [skill.reason, *notes]


def _is_reason_default_note(skill: SkillStatus) -> bool:
    """Return whether `format_notes` lists `skill.reason` because a retired skill has no notes."""
    return skill.action == "retire" and not skill.notes


def format_notes(skill: SkillStatus) -> list[str]:
    """Return the policy's notes on `skill`, followed by notes derived from its counts."""
    notes = [skill.reason] if _is_reason_default_note(skill) else skill.notes.copy()
    if skill.pinned:
        notes.append("its body is pinned: never retired or shortened")
    if labels := [label for label, count in skill.failure_modes.items() if count == 1]:
        note = f"seen once, and must recur to get a rule: {', '.join(labels)}"
        notes.append(truncate_text(note, 200))
    if skill.listed:
        note = f"loaded in {skill.loaded:,} of {format_count(skill.listed, 'run')}"
        if 2 * skill.loaded < skill.listed:
            note += "; a target such as AGENTS.md is always sent"
        notes.append(note)
    if skill.errors:
        runs = format_count(skill.errors, "run")
        verb = "is" if skill.errors == 1 else "are"
        notes.append(
            f"{runs} ended in an infrastructure error and {verb} excluded from the pass rate"
        )
    if skill.unverified:
        runs = format_count(skill.unverified, "unverified run")
        notes.append(f"{runs}: no verifier gave a verdict")
    if skill.failures >= 2 and not (skill.failure_modes or skill.rules):
        notes.append("no failure has a failure_mode: add one to the record, to get rules")
    return notes
