"""Match a benchmark's grades to the submissions that they grade, in either arrival order."""

import re
from collections.abc import Iterator

from msgspec import Struct, structs

from bayes import Trajectory
from bayes.hashing import compute_digest
from sidecar.core.filesystem import MAX_CLOCK_SKEW_SECONDS, format_relative_path
from sidecar.ingest.evidence import build_failure_verdict
from sidecar.ingest.trajectories import derive_failure_modes
from sidecar.store.sanitization import sanitize_trajectory
from wrappers.reader_protocol import BenchmarkGrade, ParsedRun

# What may follow the model in a summary's name: gpt-5.1.run is a summary of gpt-5.1, not of gpt-5.
_MODEL_SUFFIX_PATTERN = re.compile(r"(?:\.(?!\d[\w-]*\.).*)?")
# These harnesses give the evaluator the name of the batch's directory as the name of the model.
_BATCH_NAMING_HARNESSES = ("swe-agent", "openhands")


class PatchSubmission(Struct):
    """A run that submitted a patch to a benchmark. The index stores these field names."""

    run_id: str
    model: str  # with __ for /
    patch: str  # as in `Episode.patch`
    ended: float  # seconds since the epoch
    labels: tuple[str, ...]  # the failure modes that apply if it fails
    is_open: bool  # it has no verdict from another source
    harness: str = ""


class GradeMatcher(Struct):
    """The submissions and grades of one task, each keyed by the path of its file."""

    submissions: dict[str, PatchSubmission] = {}
    grades: dict[str, BenchmarkGrade] = {}

    def add_item(self, item: ParsedRun | BenchmarkGrade) -> None:
        """Add a grade, or a run if it submitted a patch."""
        if isinstance(item, BenchmarkGrade):
            self.grades[item.source_path] = _replace_evidence_with_findings(item)
            return
        episode = item.episode
        if episode and episode.patch is not None:
            self.submissions[episode.trajectory] = PatchSubmission(
                run_id=episode.run_id,
                model=episode.model.replace("/", "__"),
                patch=episode.patch,
                ended=episode.ended,
                labels=(*item.run.failure_modes, *derive_failure_modes(episode)),
                is_open=item.run.outcome == "unverified",
                harness=episode.harness,
            )

    def merge_with(self, later: GradeMatcher) -> GradeMatcher:
        """Return the union of both matchers. For the same path, `later` takes precedence."""
        return GradeMatcher(self.submissions | later.submissions, self.grades | later.grades)

    def resolve_verdicts(self) -> Iterator[ParsedRun | str]:
        """Yield an error message for each ambiguous grade, then the records for each open run.

        Those are a withdrawal of the grades that do not apply to the run, which an earlier scan
        may have applied, and the verdict of the grade that does.
        """
        matches, error_messages = self.match_grades()
        yield from error_messages
        grade_ids = set(map(_compute_grade_id, self.grades.values()))
        open_submissions = {each.run_id: each for each in self.submissions.values() if each.is_open}
        for run_id, submission in open_submissions.items():
            matched_grade = matches.get(run_id)
            matched_ids = {_compute_grade_id(matched_grade)} if matched_grade else set()
            if rejected_ids := sorted(grade_ids - matched_ids):
                run = Trajectory(next(iter(self.grades.values())).task_id, run_id=run_id)
                yield ParsedRun(run, "", rejected_grade_ids=rejected_ids)
            if matched_grade:
                yield _build_verdict_run(matched_grade, submission)

    def match_grades(self) -> tuple[dict[str, BenchmarkGrade], list[str]]:
        """Return the grade of each run by run id, and an error message for each ambiguous grade.

        A detailed report takes precedence over a summary. Otherwise the latest grade does.
        """
        matches: dict[str, BenchmarkGrade] = {}
        ambiguous_grades = []
        grades = sorted(
            self.grades.values(), key=lambda grade: (grade.is_detailed, grade.modified_at)
        )
        detailed_evaluation_ids = {grade.evaluation_id for grade in grades if grade.is_detailed}
        failed_evaluation_ids = {each.evaluation_id for each in grades if each.outcome == "failure"}
        for grade in grades:
            # A summary lists a failure to apply the patch as an error. The instance's log does not.
            is_superseded = grade.evaluation_id in detailed_evaluation_ids or (
                grade.outcome == "error" and grade.evaluation_id in failed_evaluation_ids
            )
            if is_superseded and not grade.is_detailed:
                continue
            submissions = self._find_submissions(grade)
            # A grade with a patch digest is not ambiguous: equal patches get the same verdict.
            if len(submissions) > 1 and grade.patch_digest is None:
                ambiguous_grades.append((grade, submissions))
            else:
                matches |= {submission.run_id: grade for submission in submissions}
        return matches, [
            _format_ambiguous_grade(grade, len(submissions))
            for grade, submissions in ambiguous_grades
            if any(each.is_open and each.run_id not in matches for each in submissions)
        ]

    def list_matched_grades(self) -> list[BenchmarkGrade]:
        """Return the grades that match at least one submission."""
        return [grade for grade in self.grades.values() if self._find_submissions(grade)]

    def _find_submissions(self, grade: BenchmarkGrade) -> list[PatchSubmission]:
        """Return the submissions that `grade` may refer to, one per run id.

        Prefer those in the directory of `grade`, then those of the batch or else the model that it
        names, then those whose model it does not rule out.
        """
        grade_directory, _, _ = grade.source_path.rpartition("/")
        same_directory = []
        same_batch = []
        same_model = []
        possible_model = []
        for path, submission in self.submissions.items():
            if not _can_grade(grade, submission):
                continue
            directory, _, _ = path.rpartition("/")
            # A batch may have a subdirectory for each task.
            batch_directory = directory.removesuffix(f"/{grade.task_id}")
            is_in_batch_directory = (
                batch_directory == grade_directory and not grade.is_model_confirmed
            )
            if directory == grade_directory or is_in_batch_directory:
                same_directory.append(submission)
            batch_name = batch_directory.rpartition("/")[2]
            if submission.harness in _BATCH_NAMING_HARNESSES and _names_model(grade, batch_name):
                same_batch.append(submission)
            # The benchmarks of OpenHands' SDK submit every model's patches as "OpenHands".
            is_same_harness = submission.harness == "openhands" and _names_model(grade, "OpenHands")
            if is_same_harness or _names_model(grade, submission.model):
                same_model.append(submission)
            if not (grade.is_model_confirmed and submission.model):
                possible_model.append(submission)
        submissions = same_directory or same_batch or same_model or possible_model
        return list({submission.run_id: submission for submission in submissions}.values())


def get_graded_task_id(item: object) -> str | None:
    """Return the task id of `item` if it is a grade or a run with a patch, or else None."""
    if isinstance(item, ParsedRun) and item.episode and item.episode.patch is not None:
        return item.episode.task_id
    return item.task_id if isinstance(item, BenchmarkGrade) else None


def _replace_evidence_with_findings(grade: BenchmarkGrade) -> BenchmarkGrade:
    """Return `grade` with sanitized findings instead of evidence, because the index stores it."""
    if not grade.evidence:
        return grade
    findings = build_failure_verdict(grade.evidence).get_findings()
    run = sanitize_trajectory(Trajectory(grade.task_id, findings=findings))
    return structs.replace(grade, evidence=None, findings=run.findings)


def _names_model(grade: BenchmarkGrade, name: str) -> bool:
    """Return whether the evaluator graded the predictions of a model called `name`."""
    return bool(_MODEL_SUFFIX_PATTERN.fullmatch(grade.model.removeprefix(name)))


def _compute_grade_id(grade: BenchmarkGrade) -> str:
    """Return an id for `grade` among those of its task, which is the same in a copy of its file."""
    return compute_digest(grade.evaluation_id, grade.is_detailed, grade.patch_digest, size_bytes=6)


def _can_grade(grade: BenchmarkGrade, submission: PatchSubmission) -> bool:
    """Return whether the time, patch and outcome of `grade` are consistent with `submission`."""
    return (
        submission.ended <= grade.modified_at + MAX_CLOCK_SKEW_SECONDS
        and grade.patch_digest in (None, submission.patch)
        # An empty patch can only pass if the grade states that the patch is empty.
        and (submission.patch != "" or grade.patch_digest == "" or grade.outcome != "success")
    )


def _format_ambiguous_grade(grade: BenchmarkGrade, run_count: int) -> str:
    return (
        f"{format_relative_path(grade.source_path)}: {run_count} runs of {grade.task_id} match "
        "this verdict, so it is rejected; also watch the evaluator's logs, whose patch.diff "
        "identifies the run"
    )


def _build_verdict_run(grade: BenchmarkGrade, submission: PatchSubmission) -> ParsedRun:
    """Return a record that gives the run of `submission` the outcome of `grade`."""
    labels = (*grade.labels, *(each.failure_mode for each in grade.findings), *submission.labels)
    run = Trajectory(
        grade.task_id,
        outcome=grade.outcome,
        failure_modes=labels if grade.outcome == "failure" else (),
        findings=grade.findings,
        run_id=submission.run_id,
    )
    record_id = compute_digest(run, grade.modified_at)
    grade_id = _compute_grade_id(grade)
    return ParsedRun(run, record_id, grade_id=grade_id, grade_path=grade.source_path)
