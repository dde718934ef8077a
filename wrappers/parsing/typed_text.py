"""Separate the text that a person typed from what they pasted and what a harness inserted."""

import re

MAX_TYPED_LENGTH = 1500  # characters; a longer message is assumed to be mostly pasted
MAX_INTRODUCTION_LENGTH = 600  # of the first paragraph of such a message

# Text that a harness or a script sends in the user's role.
_GENERATED_PATTERN = re.compile(
    r"(?:please )?implement (?:the following|this) plan|a previous agent produced the plan"
    r"|this session is being continued|base directory for this skill|caveat: |you are an? "
    r"|operation stopped by hook|\w+ hook (?:feedback|error)|the user wants to clarify"
    r"|\[request interrupted|<command-|---\n",
    re.IGNORECASE,
)
# A message with one of these is a rendered skill, or a review bot's comment.
_DOCUMENT_PATTERN = re.compile(r"\nOffer: ba-[0-9a-f]{12}|(?:Low|Medium|High) Severity")
# The IDE extension of Codex puts the open files and the selection above this heading.
_REQUEST_HEADING_PATTERN = re.compile(r"\n## My request(?: for Codex)?:")
# An unclosed fence or element lasts to the end of the message.
_BLOCK_PATTERN = re.compile(
    r"```.*?(?:```|\Z)|^[ \t]*<(skill|[a-z]+[-_][\w-]+)\b[^>\n]*>.*?(?:</\1>|\Z)"
    r"|<pasted_content.*?(?:</pasted_content[^>]*>|\Z)",
    re.DOTALL | re.MULTILINE,
)
# Everything after a Markdown heading, a horizontal rule or an introduction is pasted.
_PASTE_START_PATTERN = re.compile(
    r"^(?=#{1,6} |---|\"\"\")"
    r"|\b(?:feedback|reviewer|comment|says?|said|wrote|reads|got|getting)\b[^:\n]{0,50}:\s"
    r"|^(?![^\n]*\b(?:remember|from now on|going forward))[^\n]*?"
    r"\b(?:this|following|review|errors?|warnings?|output|logs?|message|prompt|text)\b"
    r"[^.:\n]{0,40}:[ \t]*(?=[\n\"'])",
    re.IGNORECASE | re.MULTILINE,
)
# Quotations, diffs, code comments, shell prompts, JSON and indented terminal output.
_PASTED_LINE_PATTERN = re.compile(r"^(?:[>+${\[|│⏺⎿\t]|//|  ).*", re.MULTILINE)
_QUOTATION_PATTERN = re.compile(r'["“][^"“”]*["”]')
_SENTENCE_BREAK_PATTERN = re.compile(r"[.!?:]\s|\n")
_ATTACHMENT_PATTERN = re.compile(r"\[(?:Image|Pasted text) #\d+[^\]]*\]")


def extract_typed_text(message: str) -> str:
    """Return the part of `message` that a person typed. If in doubt, omit text."""
    text = _BLOCK_PATTERN.sub("", _REQUEST_HEADING_PATTERN.split(message)[-1]).strip()
    if _GENERATED_PATTERN.match(message) or _GENERATED_PATTERN.match(text):
        return ""
    is_long = len(text) > MAX_TYPED_LENGTH
    if _DOCUMENT_PATTERN.search(text, 0, MAX_TYPED_LENGTH):
        return ""
    if match := _PASTE_START_PATTERN.search(text, 0, MAX_TYPED_LENGTH):
        text = text[: match.end()]
    if is_long:
        text = text.partition("\n\n")[0]
        if len(text) > MAX_INTRODUCTION_LENGTH:
            return ""
    text = _QUOTATION_PATTERN.sub(_omit_long_quotation, text)
    return _PASTED_LINE_PATTERN.sub("", _ATTACHMENT_PATTERN.sub("", text).strip()).strip()


def _omit_long_quotation(match: re.Match[str]) -> str:
    """Replace a quotation of several sentences, which would look like the person's own."""
    return '"..."' if _SENTENCE_BREAK_PATTERN.search(match[0]) else match[0]
