"""Reduce a rule or a passage to claims: what it recommends, and what it advises against."""

import re
from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct

from sidecar.audit.instruction_files import InstructionFile
from sidecar.audit.markdown import CODE_SPAN_PATTERN, Passage

Command = tuple[str, ...]  # the words of one simple command

STRONG_DIRECTIVE_PATTERN = re.compile(
    r"(?i)\b(?:always|never|must|mandatory|do not|don.t|avoid|forbidden)\b"
)
# The text says that what it names is absent, or that it is elsewhere.
ABSENCE_PATTERN = re.compile(
    r"(?i)\b(?:no\s+longer|there\s+is\s+no|(?:not|n't)\s+exist|removed|deleted|renamed|moved"
    r"|replace[sd]|former(?:ly)?|previously|legacy|old|deprecated|was|were|ha(?:s|ve)\s+been"
    r"|planned|future|upstream|still\s+(?:contains|has)|git\s+history"
    r"|repo(?:sitory)?'s|(?:other|another|separate|sibling|their)\s+repo\w*)\b|❌"
)
# The text may give an example, or name something that need not be in the repository.
HYPOTHETICAL_PATTERN = re.compile(
    r"(?i)\b(?:e\.g|examples?|such\s+as|like|creat\w+|generat\w+|add(?:ing)?|new|writ(?:e|es|ten)"
    r"|sav(?:e|es|ed)|stored?|outputs?|produces?|emits?|becomes?|named?|naming|patterns?"
    r"|branch(?:es)?|refs?|imports?|runtime|temporary|cop(?:y|ies)|no|not|never|\w+n't|avoid|if"
    r"|optional(?:ly)?|instead\s+of|rather\s+than)\b|→|->"
)

# A rendered rule has single quotes in place of backticks.
_RULE_QUOTE_PATTERN = re.compile(r"(?<![\w`])'([^'`]+)'(?![\w`])")
_CLAUSE_END_PATTERN = re.compile(
    r"(?i)(?<!e\.g)(?<!i\.e)[.!?]\**(?:\s+|$)|;\s+|\s*—\s*|\s+(?:--?|\u2013)\s+"
    r"|(?:,\s+(?:and\s+|but\s+)?|\s+\(|\s+(?:and|but)\s+)(?=\**(?:not|never|do\s+not|don.t)\b)"
    r"|,?\s+(?=instead\s+of\b|rather\s+than\b)|,\s+(?=(?:always\s+)?(?:use|run)\b)"
)
_NEGATION_PATTERN = re.compile(
    r"(?i)\b(?:not|never|no|cannot|\w+n['\u2019]t|avoid|instead\s+of|rather\s+than|deprecated)\b"
)
_COUNTEREXAMPLE_PATTERN = re.compile(
    r"(?i)❌|✗|\b(?:wrong|bad|incorrect|avoid|never|do\s+not|don.t|anti-?patterns?)\b"
)
_CONDITION_PATTERN = re.compile(
    r"(?i)\b(?:if|when|unless|except|only|until|without|elsewhere|there|folder|directory)\b"
)
_IMPERATIVE_PATTERN = re.compile(r"(?i)\b(?:always|must|run)\b|^\W*(?:use|prefer)\b")
# A clause that limits the one after its comma, as in "In unit tests, never use the network".
_QUALIFIER_PATTERN = re.compile(r"(?i)\W*(?:if|when|unless|in|on|for|before|after|during)\b")
_PREFIX_PATTERN = re.compile(r"(?i)\b(?:prefix|prepend)")
_REJECTED_OPTION_PATTERN = re.compile(r"`([^`]+)` without `(-[^`]+)`")
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a an the to of in on for with and or it its is are be do does you your we our that this "
        "always must should please use run all any every each here make sure ever",
    )
)


class Claim(Struct, frozen=True):
    """One clause of prose, or one line of a shell code block."""

    line: int
    text: str
    is_negative: bool  # whether it advises against what it names
    commands: tuple[Command, ...]  # its code spans, which need not be commands
    words: frozenset[str]  # its stemmed words, without stop words and negations
    is_code: bool = False

    @property
    def is_conditional(self) -> bool:
        return bool(_CONDITION_PATTERN.search(CODE_SPAN_PATTERN.sub("", self.text)))

    @property
    def is_imperative(self) -> bool:
        return bool(_IMPERATIVE_PATTERN.search(CODE_SPAN_PATTERN.sub("", self.text)))

    def names_command(self, command: Command) -> bool:
        """Return whether the claim has `command`, with any further arguments."""
        # A single word in prose may be the name of a tool, and not a way to run it.
        is_instruction = self.is_code or self.is_imperative
        return any(
            is_instance_of(named, command) and (is_instruction or len(named) > 1)
            for named in self.commands
        )

    def requires_prefix_of(self, command: Command) -> bool:
        """Return whether the claim says to prefix commands with the first words of `command`."""
        has_prefix = any(is_instance_of(command, named) for named in self.commands)
        return has_prefix and bool(_PREFIX_PATTERN.search(self.text))


LocatedClaim = tuple[InstructionFile, Claim]


def is_instance_of(command: Command, pattern: Command) -> bool:
    """Return whether `command` starts with the operands of `pattern`, and has all its options."""
    operands = tuple(word for word in pattern if not word.startswith("-"))
    if not operands or command[: len(operands)] != operands:
        return False
    return set(pattern) <= {*command, *(word.partition("=")[0] for word in command)}


def split_commands(text: str) -> tuple[Command, ...]:
    """Return the simple commands of the shell line `text`, without a prompt or a comment."""
    text = re.sub(r"^\s*\$ |(?:^|\s)#.*", "", text)
    commands = (re.sub(r"^\s*(?:\w+=\S*\s+)*", "", part) for part in re.split(r"&&|[|;]", text))
    return tuple(tuple(words) for command in commands if (words := command.split()))


def extract_rule_claims(rule: str) -> list[Claim]:
    """Return the claims of the text of a learned rule."""
    text = _RULE_QUOTE_PATTERN.sub(r"`\1`", rule)
    if match := _REJECTED_OPTION_PATTERN.search(text):
        text = f"Never run `{match[1]} {match[2]}`."
    return list(_iter_prose_claims(Passage(1, text)))


def extract_file_claims(
    files: Iterable[InstructionFile], search_terms: Collection[str] = ("",)
) -> list[LocatedClaim]:
    """Return the claims of the passages that have any of `search_terms`, each with its file."""
    return [(file, claim) for file in files for claim in _iter_claims(file.passages, search_terms)]


def _iter_claims(passages: list[Passage], search_terms: Collection[str]) -> Iterator[Claim]:
    comment = Passage(0, "")  # the latest comment in a code block
    for passage in passages:
        if passage.is_shell and passage.text.lstrip().startswith("#"):
            comment = passage
        elif not any(map(passage.text.lower().__contains__, search_terms)):
            continue
        elif not passage.is_code:
            yield from _iter_prose_claims(passage)
        elif passage.is_shell:
            is_commented = comment.block_line == passage.block_line
            label = comment.text if is_commented else passage.introduction
            is_negative = bool(_COUNTEREXAMPLE_PATTERN.search(f"{label} {passage.text}"))
            commands = split_commands(passage.text)
            words = _extract_words(passage.text)
            # A code block under a warning may show either the mistake or its correction.
            if not is_negative:
                yield Claim(passage.line, passage.text, False, commands, words, is_code=True)


def _iter_prose_claims(passage: Passage) -> Iterator[Claim]:
    masked_text = CODE_SPAN_PATTERN.sub(lambda match: "_" * len(match[0]), passage.text)
    boundaries = [match.span() for match in _CLAUSE_END_PATTERN.finditer(masked_text)]
    is_in_negative_list = bool(_COUNTEREXAMPLE_PATTERN.search(passage.introduction))
    start = 0
    for end, next_start in [*boundaries, (len(masked_text), 0)]:
        text = passage.text[start:end]
        is_qualifier = masked_text.startswith(",", end) and _QUALIFIER_PATTERN.match(text)
        if is_qualifier and not _IMPERATIVE_PATTERN.search(text):
            continue
        spans = list(CODE_SPAN_PATTERN.finditer(text))
        if words := _extract_words(text):
            is_negative = is_in_negative_list or _NEGATION_PATTERN.search(masked_text[start:end])
            commands = tuple(command for span in spans for command in split_commands(span[1]))
            line = passage.get_line_number(start + (spans[0].start() if spans else 0))
            yield Claim(line, text, bool(is_negative), commands, words)
        start = next_start


def _extract_words(text: str) -> frozenset[str]:
    words = re.findall(r"\w+", _NEGATION_PATTERN.sub("", text).lower())
    return frozenset(word.removesuffix("s") for word in words if word not in _STOP_WORDS)
