"""Render the results of the experiments as Markdown."""

from collections.abc import Iterator
from textwrap import indent

from bayes import comparison
from sidecar import Sidecar

from .experiment import ARMS, FamilyExperiment, TaskResult

type Verdicts = dict[str, list[bool]]  # by task

TABLE_HEADER = "| Family | No skill | Placebo | Learned | Against no skill | Against the placebo |"
TABLE_CAPTION = (
    "Passes on unseen tasks, with Wilson's 95% interval. The last two columns count the tasks on "
    "which the learned skill did better and worse, with the exact McNemar test."
)


def render_report(
    model: str, experiments: list[FamilyExperiment], results: list[TaskResult]
) -> str:
    table = [TABLE_HEADER, "|---" * 6 + "|"]
    sections: list[str] = []
    for experiment in experiments:
        family_results = [result for result in results if result.family == experiment.name]
        table.append(_format_table_row(experiment.name, family_results))
        if experiment.get_skill_path("learned").exists():
            sections += _render_family_section(experiment, family_results)
    table.append(_format_table_row("all", results))
    return "\n\n".join([f"# {model}", "\n".join(table), TABLE_CAPTION, *sections]) + "\n"


def _format_table_row(title: str, results: list[TaskResult]) -> str:
    verdicts_by_arm = {arm: _collect_verdicts(results, arm) for arm in ARMS}
    cells = [title, *map(_format_pass_rate, verdicts_by_arm.values())]
    for arm in ("none", "placebo"):
        cells.append(_format_comparison(verdicts_by_arm[arm], verdicts_by_arm["learned"]))
    return f"| {' | '.join(cells)} |"


def _format_pass_rate(verdicts: Verdicts) -> str:
    if not verdicts:
        return "not run"
    estimate = comparison.compute_pass_rate(verdicts)
    pass_count = round(estimate.rate * estimate.task_count)
    interval = f"{estimate.lower_bound:.0%} to {estimate.upper_bound:.0%}"
    return f"{pass_count}/{estimate.task_count} ({interval})"


def _format_comparison(control: Verdicts, learned: Verdicts) -> str:
    if control.keys().isdisjoint(learned):
        return ""
    test = comparison.compare_paired_arms(control, learned)
    return f"+{test.improved_count} -{test.regressed_count}, p = {test.p_value:.2g}"


def _collect_verdicts(results: list[TaskResult], arm: str) -> Verdicts:
    return {
        f"{result.family} {result.task_index}": [result.has_passed]
        for result in results
        if result.arm == arm
    }


def _render_family_section(
    experiment: FamilyExperiment, results: list[TaskResult]
) -> Iterator[str]:
    """Yield the paragraphs on the learning tasks, rules and learned skill of `experiment`."""
    yield f"## {experiment.name}"
    learning_results = [result for result in results if result.arm == "learning"]
    pass_count = sum(result.has_passed for result in learning_results)
    token_count = sum(result.tokens for result in learning_results)
    lines = [
        f"- Learning: {pass_count}/{len(learning_results)} passed, {token_count:,} agent tokens",
        f"- Model calls for diagnoses and rules: {experiment.count_writer_calls()}",
    ]
    for skill in Sidecar(experiment.project_directory).status():
        for rule in skill.rules:
            lines.append(f"- Rule for {rule.failure_mode}: {rule.state}, from {rule.source}")
    yield "\n".join(lines)
    yield "The learned skill:"
    yield indent(experiment.get_skill_path("learned").read_text("utf-8").strip(), "    ")
