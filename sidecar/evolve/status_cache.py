"""Cache each skill's status in the index, because evaluating its trials is the slowest step."""

from hashlib import sha256

from msgspec import msgpack

from bayes.skill_state import SkillState
from sidecar.core.local_cache import INSTALLATION_SIGNATURE
from sidecar.core.skill_names import format_variant_id
from sidecar.evolve.base import BaseEvolver
from sidecar.evolve.status import SkillStatus, build_skill_status
from sidecar.evolve.trial_policy import TrialEvolver


def compute_cached_status(
    evolver: BaseEvolver, skill: SkillState, context: str, body: str, rule_budget: int
) -> SkillStatus:
    """Return the status of `skill` for `context`, recomputing it only if an input has changed."""

    def compute_status() -> SkillStatus:
        policy_status = evolver.get_policy_status(skill, context, body)
        model = evolver.evidence_model
        return build_skill_status(skill, context, policy_status, model, rule_budget)

    # A table policy is fast, and can be an arbitrary function, so its status is not cached.
    if not isinstance(evolver, TrialEvolver):
        return compute_status()
    inputs = (
        skill,
        body,
        rule_budget,
        evolver.trial_bodies,
        evolver.evidence_model.name,
        evolver.rule_generator.has_writer,
        bool(evolver.rule_generator.awaits_diagnosis),
        INSTALLATION_SIGNATURE,
    )
    input_digest = sha256(msgpack.encode(inputs, order="deterministic")).digest()
    index = evolver.store.index
    key = f"status of {format_variant_id(skill.id, context)}"
    row = index.get_rows("memos", [key]).get(key, b"")
    if not row.startswith(input_digest):
        row = input_digest + msgpack.encode(compute_status())
        index.put_rows("memos", {key: row})
    return msgpack.decode(row.removeprefix(input_digest), type=SkillStatus)
