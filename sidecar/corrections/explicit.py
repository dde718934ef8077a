"""Find the instructions whose wording says that they last, without a model.

Most sentences with "always", "never" or "remember" describe the code or specify one feature, so
a marker counts only where it introduces an instruction to the agent.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

MAX_SENTENCE_LENGTH = 280
MAX_SHORT_MESSAGE_LENGTH = 500  # in a longer message, "always" usually specifies a feature


def _compile_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_SENTENCE_END = _compile_pattern(
    r"\n|(?<!\be\.g\.)(?<!\bi\.e\.)(?<!\betc\.)(?<!\bvs\.)(?<=[.!?])\s+"
)
_FILLER = _compile_pattern(
    r"^(?:[-*•]\s|\d+[.)]\s|(?:no|nope|ok|okay|yes|yeah|wait|stop|again|important|note|rule|thanks)"
    r"\s*[,:;!–—-]+|(?:and|also|but|so|oh|btw|please|pls|actually|just)\b[,:]?|\s)+"  # noqa: RUF001
)
_CLAUSE_END = _compile_pattern(r"[,;:]\s|\s[–—-]+\s|—|\s(?=and\s)")  # noqa: RUF001
# A rule without these would be broader than what was said.
_CONDITION = _compile_pattern(
    r"(?:for|in|on|with|when(?:ever)?|if|unless|except|before|after|during)\b"
)
_EXCEPTION_START = _compile_pattern(r"[.!]\s+(except|unless|but not|but only)\b")
_FUTURE = (
    r"(?:from (?:now|here) on(?:wards?)?|(?:going|moving) forwards?|in (?:the )?future"
    r"|for (?:the future|future reference)|(?:for )?next time|as a (?:general )?rule)"
)
_LEADING_FUTURE = _compile_pattern(rf"{_FUTURE}\b[,:]?\s+(.*)")
_TRAILING_FUTURE = _compile_pattern(rf"(.*?),?\s+{_FUTURE}(?:,? please)?([.!]*$|[,;].*)")
_COMMITMENT = _compile_pattern(
    r"from |going |moving |as a "
)  # the others also introduce predictions
_DESCRIPTION = _compile_pattern(
    r"(?:the|an?|it|this|that|these|there|they|i|users?|maybe|we (?:might|may|could|can|need))\b"
    r"|.*\b(?:will|would)\b"
)
_COMPLAINT = _compile_pattern(
    r"(?!if|when|unless)(?:you|i told)\b|.*\b(?:wrong|broke|mistake|again)\b"
)
_REMINDER = _compile_pattern(
    r"(?:remember|keep in mind|(?:don't|do not) forget)"
    rf"(?: this| that)?(?: {_FUTURE})?(?P<link>:|,| to\b| [–—-])?\s+(?P<clause>.*)"  # noqa: RUF001
)
_BACK_REFERENCE = _compile_pattern(rf"remember (?:this|that|it)(?: {_FUTURE})?(?:,? please)?[.!]*")
_ADDRESS = _compile_pattern(
    r"^(?:(?:i want|i'd like|i need) you to|you (?:should|must|need to|have to)(?! not)"
    r"|(?:make|be) sure (?:to|you)|let's|can you|could you)\s+"
)
_ABSOLUTE = _compile_pattern(
    r"(?:always|never(?: ever)?|(?:don't|do not) ever),?\s+(\w+)\b(?![-/])"
)
_PROJECT = r"in (?:this|our) (?:repo|repository|project|codebase|team)"
_PROJECT_SCOPE = _compile_pattern(
    rf"\b{_PROJECT}\b|\b(?:wherever|whenever) (?:possible|(?:we|you) can)"
)
_LEADING_PROJECT_SCOPE = _compile_pattern(rf"^{_PROJECT},?\s+")
_RECURRING_CONDITION = _compile_pattern(
    r"(?:(whenever|(?:every|each|any) ?time) (?:you|i ask|i say)|(?:when|if) you|(?:when|before"
    r"|after) (?:you|\w+ing|every|each|any))\b[^,]*?(?:,\s*|\s(?=always|never))(.*)"
)
# Verbs for how work is done. Other verbs after "we" usually describe what the code does.
_WORKFLOW_VERBS = (
    "use|using|prefer|run|write|commit|push|merge|rebase|squash|name|put|keep|add|edit|modify"
    "|touch|test|format|lint|mock|import|indent|follow|ask|branch|deploy|pin|document|wrap"
)
_TEAM_HABIT = _compile_pattern(
    rf"we (?:should |must )?(?:always|never) (?:{_WORKFLOW_VERBS})\b"
    r"|we (?:use|prefer) [^,]+,? (?:not|never) |we (?:don't |do not |only )?use \S+ here\b"
    r"|(?:our|the (?:team|project|repo)(?:'s)?) (?:convention|policy) is\b"
)
_TEAM_PRACTICE = _compile_pattern(
    rf"we (?:should (?:be )?|must )?(?:don't |do not |only )?(?:{_WORKFLOW_VERBS})\b"
)
_PREFERENCE = _compile_pattern(r"(?:don't |do not |only )?(?:use|prefer|avoid)\b")
_IMPERATIVE = _compile_pattern(
    rf"(?:{_WORKFLOW_VERBS}|always|never|only|don't|do not|no more|stop|avoid|make|be|check|include"
    r"|update|create|open|leave|start|read|tell|give|answer|reply|respond|explain|prefix|call"
    r"|install|verify|wait|sort|skip|place|sign|work|build|do|let|show|list|mention|treat|log)\b"
)
# After "always" or "never", these specify the product's behaviour or begin no instruction.
_NON_INSTRUCTION_WORD = _compile_pattern(
    r"show|display|render|return|print|exit|fall|fallback|default|redirect|fill|hide|retry|emit"
    r"|mind|the|an?|in|on|at|to|for|with|when|if|and|or|it|this|that|i|we|you|seen|been|written"
    r"|had|got|saw|thought|knew|said|heard|meant|told|made|did|ran|good|nice|better|true|false|null"
    r"|empty|visible|same|again|\d+|\w{2,}[^e]ed|\w{3,}ing|\w*[^su]s|\w{4,}ly"
)
_TEMPORARY = _compile_pattern(
    r"\b(?:for now|right now|this time|today|yet|for the moment"
    r"|(?:this|the current) (?:pr|branch|task|session|conversation|chat|change|commit|case|ticket"
    r"|function|method|file|test|page|component|script|refactor|migration|feature|plan))\b"
)
# The rule would mean nothing without the conversation.
_DANGLING_REFERENCE = _compile_pattern(
    r"^(?:(?:always|never|ever|don't|do not|we|stop)\s+)*\w+\s+(?:it|this|that|these|those|them)\b"
    r"(?! (?:repo|project|codebase))|\b(?:like (?:this|that)|th(?:is|at) way)\b|:$"
)


class ExplicitInstruction(NamedTuple):
    """An instruction, without its introductory words, and the text that it was taken from."""

    rule: str
    quote: str


def split_sentences(text: str) -> list[str]:
    """Return the sentences of `text`. A line break also ends one."""
    return [sentence for part in _SENTENCE_END.split(text) if (sentence := part.strip())]


def find_explicit_instructions(text: str) -> Iterator[ExplicitInstruction]:
    """Yield the lasting instructions in `text`, which a person typed."""
    is_short_message = len(text) <= MAX_SHORT_MESSAGE_LENGTH
    previous_sentence = ""
    for sentence in split_sentences(
        _EXCEPTION_START.sub(lambda match: f", {match[1].lower()}", text)
    ):
        quote = sentence
        clause = _strip_filler(sentence)
        if _BACK_REFERENCE.fullmatch(clause):
            quote = f"{previous_sentence} {sentence}"
            rule = _parse_directive(previous_sentence)
        else:
            rule = _parse_sentence(clause, is_short_message)
        if rule and _is_lasting(rule, quote):
            yield ExplicitInstruction(rule, quote)
        previous_sentence = sentence


def _strip_filler(text: str) -> str:
    return _FILLER.sub("", text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))


def _parse_sentence(sentence: str, is_short_message: bool) -> str:
    """Return the rule that starts at the beginning of `sentence` or of one of its clauses."""
    if len(sentence) > MAX_SENTENCE_LENGTH:
        return ""
    if rule := _parse_marked_clause(sentence):
        return rule
    if is_short_message and (rule := _parse_habit(sentence)):
        return rule
    for match in _CLAUSE_END.finditer(sentence):
        clause = _strip_filler(sentence[match.end() :])
        if rule := _parse_marked_clause(clause):
            condition = sentence[: match.start()]
            return f"{condition}, {rule}" if _CONDITION.match(condition) else rule
        if is_short_message and match[0].strip() and (rule := _parse_habit(clause)):
            # "Don't use pip, we always use uv" is one rule.
            if _PREFERENCE.match(sentence):
                return sentence
            # Any other first clause may limit the rule to one feature.
            if _COMPLAINT.match(sentence, 0, match.start()):
                return rule
    return ""


def _parse_marked_clause(clause: str) -> str:
    """Return the rule in `clause`, if the person said that it is for the future."""
    if match := _LEADING_FUTURE.match(clause):
        rest = _strip_filler(match[1])
        is_rule = _COMMITMENT.match(clause) and not _DESCRIPTION.match(rest)
        return _parse_directive(rest) or (rest if is_rule else "")
    if match := _REMINDER.match(clause):
        rest = _strip_filler(match["clause"])
        if match["link"] == ":" or re.search(_FUTURE, clause, re.IGNORECASE):
            return _parse_directive(rest) or (rest if match["link"] == ":" else "")
        # "Remember to update the docs" is about one task.
        is_general = re.search(r"(?i)\b(?:before|after|when|whenever|every|use|not)\b", rest)
        return _parse_habit(rest) or (_parse_directive(rest) if is_general else "")
    # "Add a test so that it does not break in the future" is about one task.
    match = _TRAILING_FUTURE.fullmatch(clause)
    is_purpose = "for future reference" in clause.lower()  # as in "save it for future reference"
    if (
        match
        and not is_purpose
        and not re.search(r"(?i)\b(?:so|to|that|case|might|may|will|for)\b", match[1])
    ):
        return _parse_directive(match[1] + match[2])
    return ""


def _parse_directive(clause: str) -> str:
    """Return `clause` without its form of address if it tells the agent what to do, or ""."""
    clause = _strip_filler(_ADDRESS.sub("", _strip_filler(clause)))
    condition = _RECURRING_CONDITION.match(clause)
    main_clause = _strip_filler(condition[2]) if condition else clause
    is_directive = (
        _IMPERATIVE.match(main_clause)
        or _TEAM_PRACTICE.match(main_clause)
        or _TEAM_HABIT.match(main_clause)
        or re.match(r"(?i)(?:all|every|each|any|new)\b.* (?:must|should) ", main_clause)
    )
    return clause if is_directive else ""


def _parse_habit(clause: str) -> str:
    """Return the rule in `clause`, if it says what is always or never to be done."""
    clause = _strip_filler(_ADDRESS.sub("", clause))
    main_clause = _LEADING_PROJECT_SCOPE.sub("", clause)
    if condition := _RECURRING_CONDITION.match(main_clause):
        main_clause = _strip_filler(condition[2])
        if condition[1] and _IMPERATIVE.match(main_clause):
            return clause
    if match := _ABSOLUTE.match(main_clause):
        return "" if _NON_INSTRUCTION_WORD.fullmatch(match[1]) else clause
    is_practice = _TEAM_PRACTICE.match(main_clause) or _PREFERENCE.match(main_clause)
    if _TEAM_HABIT.match(main_clause) or (is_practice and _PROJECT_SCOPE.search(clause)):
        return clause
    return ""


def _is_lasting(rule: str, quote: str) -> bool:
    """Return whether `rule` is complete, and `quote` is neither a question nor limited in time."""
    return (
        len(rule.split()) >= 2
        and len(quote) <= MAX_SENTENCE_LENGTH
        and "?" not in quote
        and not _TEMPORARY.search(quote)
        and not _DANGLING_REFERENCE.search(rule)
    )
