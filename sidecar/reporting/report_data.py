"""Collect the data that `report` shows for each skill."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from itertools import accumulate, groupby
from typing import NamedTuple

from msgspec import Struct

from bayes.comparison import compute_wilson_interval
from sidecar.api.project_sidecar import ProjectSidecar
from sidecar.evolve.status import SkillStatus
from sidecar.reporting.history import HistoryEvent, SkillHistory
from sidecar.reporting.history_builder import build_histories
from sidecar.reporting.status_text import count_runs, count_verified_runs
from sidecar.store.queries import get_run_timestamp

MAX_DIFF_LINES = 30
MAX_TREND_POINTS = 200
# The sliding window holds a tenth of the verified runs, within these limits.
MIN_WINDOW_SIZE = 10
MAX_WINDOW_SIZE = 200


class VerifiedRun(NamedTuple):
    """One run that has a verdict. The field order sorts runs by the time at which they ran."""

    time: float
    recorded_at_us: int
    passed: bool
    token_count: int


class TrendPoint(Struct):
    """Statistics of the runs in one sliding window."""

    run_number: int  # of the window's last run
    time: float
    pass_rate: float
    low: float
    high: float
    tokens_per_success: float | None


class EventGroup(Struct):
    """Consecutive events with the same version and run count, and their diff of the text."""

    events: list[HistoryEvent]
    preceding_run_count: int  # the number of verified runs that had been recorded
    diff: list[str]

    @property
    def version_label(self) -> str:
        """Return a label such as "v3", or "" if the events created no version."""
        event = self.events[0]
        return f"v{event.version}" if event.is_new_version else ""

    @property
    def time(self) -> datetime:
        return self.events[0].time.astimezone()


class ReportSection(Struct):
    """The report data of one skill."""

    skill: SkillStatus
    window_size: int
    points: list[TrendPoint]
    event_groups: list[EventGroup]  # latest first
    current_text: str

    @property
    def has_changes(self) -> bool:
        """Return whether anything has happened to the skill since it started."""
        return any(event.kind != "start" for group in self.event_groups for event in group.events)

    @property
    def tokens_per_success(self) -> int | None:
        """Return the tokens of all verified runs per success, or None if either count is 0."""
        skill = self.skill
        token_count = skill.mean_tokens * count_verified_runs(skill)
        return round(token_count / skill.successes) if token_count and skill.successes else None


def build_report_sections(sidecar: ProjectSidecar) -> list[ReportSection]:
    """Return a section for each skill, those without runs last. A split skill has none."""
    skills = [skill for skill in sidecar.status() if not skill.parent]
    skills.sort(key=lambda skill: not count_runs(skill))
    runs_by_skill = defaultdict[str, list[VerifiedRun]](list)
    with sidecar.open_view() as view:
        for entry in view.iter_runs():
            if not entry.trajectory.is_evidence:
                continue
            for trajectory in entry.split_by_skill():
                run = VerifiedRun(
                    time=get_run_timestamp(entry),
                    recorded_at_us=entry.timestamp_us,
                    passed=bool(trajectory.success),
                    token_count=trajectory.total_tokens,
                )
                runs_by_skill[trajectory.skill_id].append(run)
    histories = build_histories(sidecar)
    return [
        _build_section(skill, sorted(runs_by_skill[skill.id]), histories[skill.id])
        for skill in skills
    ]


def _build_section(
    skill: SkillStatus, runs: Sequence[VerifiedRun], history: SkillHistory
) -> ReportSection:
    window_size = min(max(len(runs) // 10, MIN_WINDOW_SIZE), MAX_WINDOW_SIZE)
    return ReportSection(
        skill=skill,
        window_size=window_size,
        points=_compute_trend_points(runs, window_size),
        event_groups=_group_events(history, runs),
        current_text=history.versions[-1],
    )


def _group_events(history: SkillHistory, runs: Sequence[VerifiedRun]) -> list[EventGroup]:
    """Return the events of `history` in groups, latest first."""
    recorded_times = sorted(run.recorded_at_us / 1e6 for run in runs)

    def get_group_key(event: HistoryEvent) -> tuple[int, bool, int]:
        preceding_run_count = bisect_right(recorded_times, event.time.timestamp())
        return event.version, event.is_new_version, preceding_run_count

    groups = []
    for (version, is_new_version, run_count), events in groupby(history.events, get_group_key):
        diff = []
        # The diff of version 1 would be the user's entire text.
        if is_new_version and version > 1:
            # The first two lines of a diff are its file headers.
            diff = history.diff_versions(version - 1, version)[2:]
        if len(diff) > MAX_DIFF_LINES:
            diff = [*diff[:MAX_DIFF_LINES], "…"]
        groups.append(EventGroup(list(events), run_count, diff))
    return groups[::-1]


def _compute_trend_points(runs: Sequence[VerifiedRun], window_size: int) -> list[TrendPoint]:
    """Return up to `MAX_TREND_POINTS` evenly spaced points, the last of which is the last run."""
    cumulative_passes = [0, *accumulate(run.passed for run in runs)]
    cumulative_tokens = [0, *accumulate(run.token_count for run in runs)]
    step = 1 + len(runs) // MAX_TREND_POINTS
    points = []
    for end in reversed(range(len(runs), step - 1, -step)):
        start = max(0, end - window_size)
        run_count = end - start
        pass_count = cumulative_passes[end] - cumulative_passes[start]
        token_count = cumulative_tokens[end] - cumulative_tokens[start]
        low, high = compute_wilson_interval(pass_count, run_count)
        point = TrendPoint(
            run_number=end,
            time=runs[end - 1].time,
            pass_rate=pass_count / run_count,
            low=low,
            high=high,
            tokens_per_success=token_count / pass_count if token_count and pass_count else None,
        )
        points.append(point)
    return points
