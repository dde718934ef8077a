"""Load the transcript of a launched agent at once, because its file may be temporary."""

from sidecar.verify.verifier import RunVerdict
from wrappers.episode import Episode
from wrappers.readers import read_transcripts
from wrappers.transcript import Message, Transcript, VerifierEvidence


def load_launch_transcript(episode: Episode, task_text: str, verdict: RunVerdict) -> Transcript:
    """Return all turns of `episode` as one transcript, with the output of `verdict`.

    If the harness left no transcript, it has only `task_text`.
    """
    turns = list(read_transcripts(episode.trajectory)) if episode.trajectory else []
    run_ids = {episode.run_id, *episode.alias_ids}
    if len(turns) > 1:
        turns = [turn for turn in turns if turn.run_id in run_ids]
    transcript = turns[-1] if turns else Transcript("")
    transcript.system_prompt = turns[0].system_prompt if turns else ""
    messages = [message for turn in turns for message in turn.messages]
    transcript.messages = messages or [Message("user", task_text)]
    transcript.evidence = VerifierEvidence(verdict.output) if verdict.output else None
    return transcript
