"""Keep the verdicts of `--retry` until the harness has written their turns, then apply them."""

from collections.abc import Sequence

from msgspec import Struct, structs

from sidecar.hooks.conversation_store import ConversationStore
from sidecar.ingest.trajectories import apply_verifier_verdict, build_trajectory
from sidecar.verify.verifier import RunVerdict
from wrappers.episode import Episode
from wrappers.reader_protocol import ParsedRun

MAX_STORED_VERDICTS = 50


class TurnVerdict(Struct):
    """The verdict on one attempt of a turn."""

    stopped_at: float
    verdict: RunVerdict
    is_retried: bool  # the agent was given the failure, and continued the turn


class VerdictHistory(Struct):
    """The latest verdicts of a conversation, oldest first."""

    verdicts: list[TurnVerdict] = []


def load_verdicts(store: ConversationStore) -> list[TurnVerdict]:
    return (store.load_record(VerdictHistory) or VerdictHistory()).verdicts


def append_verdict(store: ConversationStore, turn_verdict: TurnVerdict) -> None:
    """Store `turn_verdict`, without the verifier's output."""
    verdict = structs.replace(turn_verdict.verdict, output="", process_result=None, diagnostics={})
    with store.hold_lock():
        verdicts = [*load_verdicts(store), structs.replace(turn_verdict, verdict=verdict)]
        store.save_record(VerdictHistory(verdicts[-MAX_STORED_VERDICTS:]))


def apply_turn_verdicts(parsed_run: ParsedRun, verdicts: Sequence[TurnVerdict]) -> list[ParsedRun]:
    """Give the turn `parsed_run` its final verdict, and return a run for each retried failure.

    As under `ba-wrap`, each attempt is a run of the same task, so a repair hides no failure.
    """
    episode = parsed_run.episode
    if not (episode and verdicts):
        return []
    if not verdicts[-1].is_retried:
        verdict = verdicts[-1].verdict
        apply_verifier_verdict(parsed_run, verdict)
        parsed_run.is_verdict_withheld = verdict.outcome == "unverified"
    return [
        _build_attempt_run(episode, index, turn_verdict)
        for index, turn_verdict in enumerate(verdicts)
        if turn_verdict.is_retried and turn_verdict.verdict.outcome == "failure"
    ]


def _build_attempt_run(turn: Episode, index: int, turn_verdict: TurnVerdict) -> ParsedRun:
    """Return the run of one attempt of `turn`. Its tokens and stumbles count in the turn's run."""
    episode = structs.replace(
        turn,
        id=f"{turn.id} attempt {index}",
        follows=turn.follows or turn.id,
        ending="finished",
        ended=turn_verdict.stopped_at,
        actions=[call for call in turn.actions if call.timestamp <= turn_verdict.stopped_at],
        input_tokens=0,
        output_tokens=0,
        turns=0,
        costs=[],
        aliases=[],
        shows_statuses=False,
    )
    run = build_trajectory(episode, turn_verdict.verdict)
    return ParsedRun(run, episode.run_id, episode=episode)
