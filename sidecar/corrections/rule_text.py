"""Turn a sentence into the text of a rule that is safe to render."""

import re

from sidecar.core import redaction

CODE_SPAN_PATTERN = re.compile(r"`([^`]+)`")
# Outside a code span, a harness expands these as file references and variables.
_REFERENCE_PATTERN = re.compile(r"""[^\s"'(]*[@$][^\s"')]*[\w}]""")
_HIDDEN_TEXT_PATTERN = re.compile(r"<!|-->|!\[")


def format_rule_text(sentence: str) -> str:
    """Return `sentence` redacted, capitalized and punctuated, with its code spans kept.

    A file reference or a variable becomes a code span, and no span is left executable.
    """
    text = re.sub(r"`+", "`", redaction.sanitize_line(sentence))
    parts = CODE_SPAN_PATTERN.split(text)
    for index, part in enumerate(parts):
        if index % 2:
            parts[index] = f"`{part}`"
        else:
            parts[index] = _REFERENCE_PATTERN.sub(r"`\g<0>`", part.replace("`", "'"))
    # Claude Code executes a span that follows "!".
    text = "".join(parts).replace("!`", "! `")
    text = _HIDDEN_TEXT_PATTERN.sub(lambda match: redaction.escape_directives(match[0]), text)
    text = text.rstrip(" .!,;")
    return f"{text[:1].upper()}{text[1:]}."
