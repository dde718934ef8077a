"""Sanitize untrusted text, so that it is safe to commit and to show to an agent."""

import os
import re
import unicodedata
from functools import cache, lru_cache

from bayes.hashing import compute_digest
from sidecar.core import answer_masking, personal_data, random_tokens

REDACTED_PLACEHOLDER = "[redacted]"
MAX_LINE_LENGTH = 300
MAX_NAME_LENGTH = 120
MAX_INPUT_LENGTH = 10_000  # longer text is truncated before any pattern is applied

# A label that sidecar.findings derived from a tool's output. Its values are already masked.
DERIVED_LABEL_PATTERN = re.compile(
    r"(pytest|python|jest|vitest|mocha|tap|junit|go|(go|cargo|node)-test|verifier"
    r"|ruff|mypy|pyright|sarif|tsc|eslint|biome|golangci|rustc|clippy"
    r"|pylint|ty|oxlint|pre-commit|lint):\S.*"
)

# The suffix of a name whose value is a secret.
_SECRET_NAME = (
    r"(?:(?:secret|passw(?:or)?d|passphrase|credential)[\w-]*|(?<!unexpected )(?<!invalid )token"
    r"|(?:api|access|private|signing)[ _-]?key|pwd|[_-](?:key|pass|auth|dsn))"
)
_HEADER = r"(?:authorization|cookie)"
SECRET_NAME_PATTERN = re.compile(
    rf"{_HEADER}|{_SECRET_NAME}$|^(?:key|pass|auth|dsn)$", re.IGNORECASE
)

# (prefilter, pattern, replacement). A pattern is applied only if its prefilter matches the
# lower-cased text, so most texts skip every pattern.
_REDACTIONS = [
    (
        "private key",
        r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY.*?(-----END [A-Z ]*KEY-----|$)",
        REDACTED_PLACEHOLDER,
    ),
    ("://", r"://[^/\s]*:\S*@", f"://{REDACTED_PLACEHOLDER}@"),
    (
        "bearer |basic ",
        r"(?i)\b(bearer|basic) (?=\S*[\d=])[\w.~+/=-]{8,}",
        rf"\1 {REDACTED_PLACEHOLDER}",
    ),
    (
        _HEADER,
        rf"""(?i)({_HEADER}s?["']? ?[:=] ?)("[^"]*"|'[^']*'|[^"'\n]+)""",
        rf"\1{REDACTED_PLACEHOLDER}",
    ),
    (
        "secret|pass|pwd|token|key|credential|auth|dsn",
        rf"""(?i)({_SECRET_NAME}["']? ?(?:=>|[!?.]?[:=]+) ?|--[\w-]{{0,20}}{_SECRET_NAME} )"""
        r"""("[^"]*"|'[^']*'|\S+)""",
        rf"\1{REDACTED_PLACEHOLDER}",
    ),
    # A key in an XML element, a call's second argument, a typed declaration or a camel-case name.
    (
        "secret|pass|token|key",
        r"""((?:(?i:token|secret|password|[_-]key)(?:>\s*|["'], ?["']| string = ["'])"""
        r"""|[a-z]Key["']? ?[:=]+ ?["']?))(?=[^\s"'<]{0,99}\d)[\w+/=.:|~-]{14,}""",
        rf"\1{REDACTED_PLACEHOLDER}",
    ),
    (
        " -u| --user",
        r"""( -u *| --user(?: +|=))(?:"[^"]*:[^"]*"|'[^']*:[^']*'|\S+:\S+)""",
        rf"\1{REDACTED_PLACEHOLDER}",
    ),
    (
        "sk-(?<![a-z]sk-)|k_live|k_test|gh[pousr]_|github_pat|glpat|xox|hf_|npm_|pypi-",
        r"(?<![a-zA-Z0-9])(sk-|[sr]k_(live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|npm_"
        r"|pypi-)(?=[\w-]*[A-Z\d]|[a-z]{16})[\w-]{12,}",
        REDACTED_PLACEHOLDER,
    ),
    (":aa", r"(?<=\d{5}):AA[\w-]{30,}", f":{REDACTED_PLACEHOLDER}"),  # a Telegram bot token
    (
        "hooks.slack|/webhook",
        r"(hooks\.slack\.com/\w+/|/api/webhooks/\d+/|\.office\.com/webhook\w*/)[\w/@+-]{20,}",
        rf"\1{REDACTED_PLACEHOLDER}",
    ),
    ("akia|asia|aiza", r"\b(A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,})", REDACTED_PLACEHOLDER),
    ("eyj", r"\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*", REDACTED_PLACEHOLDER),
    ("@", r"(?<![\w.+-])[\w.+-]+@[\w-]+(\.[\w-]+)*\.[a-zA-Z]{2,}\b", REDACTED_PLACEHOLDER),
    ("/home/|/users/", r"(?<![\w.])/(home|Users)/[^/\s]+", "~"),
]
_ANY_PREFILTER = re.compile("|".join(prefilter for prefilter, _, _ in _REDACTIONS))
# Emoji and some scripts need a zero-width joiner after a letter. Elsewhere it only obfuscates.
_STRAY_JOINER = re.compile(r"(?<![^\0-\x7f\u200c\u200d])[\u200c\u200d]")
# Most ids are a word and a number, a UUID, a timestamp or generated. No secret pattern matches.
_PLAIN_ID = re.compile(
    r"[a-z]{1,12}[-_]?\d{1,9}|[0-9a-f]{8}(?:-[0-9a-f]{4,12}){4}|\d{1,14}"
    r"|\d{4}-\d\d-\d\d(?:T[\d:.Z+-]{1,21})?|(?:task|ba-run)-[0-9a-f]{1,20}",
    re.ASCII,
)

# Syntax that Claude Code and Codex execute, include or substitute in a skill, or that hides text
# in Markdown.
_DIRECTIVE_ESCAPES = {
    "`": "'",
    "@": "(at)",
    "$": "(dollar)",
    "<!": "< !",
    "-->": "-- >",
    "![": "! [",
}


def normalize_whitespace(text: str) -> str:
    """Return `text` on one line, without color codes or invisible characters."""
    if not text.isprintable():
        text = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", text)
        text = _STRAY_JOINER.sub("", text)
        text = "".join(c for c in text if c.isprintable() or c.isspace() or c in "\u200c\u200d")
    return " ".join(unicodedata.normalize("NFC", text).split())


def truncate_text(text: str, max_length: int) -> str:
    """Return at most `max_length` characters of `text`, ending in an ellipsis if truncated."""
    return text if len(text) <= max_length else text[: max_length - 1].rstrip() + "…"


def redact_secrets(text: str) -> str:
    """Replace the credentials, email addresses, personal numbers and home directories in `text`."""
    for secret in _get_environment_secrets():
        text = text.replace(secret, REDACTED_PLACEHOLDER)
    lowercase_text = text.lower()
    if _ANY_PREFILTER.search(lowercase_text):
        for prefilter, pattern, replacement in _REDACTIONS:
            if re.search(prefilter, lowercase_text):
                text = re.sub(pattern, replacement, text)
    text = random_tokens.replace_random_tokens(text, REDACTED_PLACEHOLDER)
    return personal_data.replace_personal_numbers(text, REDACTED_PLACEHOLDER)


def sanitize_line(text: str) -> str:
    """Return `text` as one short line without secrets.

    Truncation comes last, because a partial secret would no longer match its pattern.
    """
    line = normalize_whitespace(text[:MAX_INPUT_LENGTH])
    return truncate_text(redact_secrets(line), MAX_LINE_LENGTH)


def sanitize_identifier(text: str) -> str:
    """Sanitize like `sanitize_line`, and append a digest so that distinct ids stay distinct."""
    if _PLAIN_ID.fullmatch(text) and not any(map(text.__contains__, _get_environment_secrets())):
        return text
    text = normalize_whitespace(text)
    redacted = redact_secrets(text[:MAX_INPUT_LENGTH])
    if redacted == text and len(text) <= MAX_NAME_LENGTH:
        return text
    return f"{truncate_text(redacted, MAX_NAME_LENGTH - 10)} #{compute_digest(text, size_bytes=4)}"


# The cached variant, for identifiers that many runs share.
sanitize_name = lru_cache(maxsize=4096)(sanitize_identifier)


@lru_cache(maxsize=4096)
def sanitize_label(text: str) -> str:
    """Sanitize like `sanitize_name`, and mask answers: some verifiers use a message as a label."""
    if " " in text and not DERIVED_LABEL_PATTERN.fullmatch(text):
        text = answer_masking.mask_answers(normalize_whitespace(text[:MAX_INPUT_LENGTH]))
    return sanitize_name(text)


def escape_directives(text: str) -> str:
    """Return `text` as a line that no harness executes or expands, in or out of a code fence."""
    text = sanitize_line(text.replace("…", "..."))
    for directive, replacement in _DIRECTIVE_ESCAPES.items():
        text = text.replace(directive, replacement)
    return truncate_text(text, MAX_LINE_LENGTH)


@cache
def _get_environment_secrets() -> list[str]:
    """Return the values of environment variables that are named like secrets, longest first."""
    values = [
        normalize_whitespace(value)
        for name, value in os.environ.items()
        if SECRET_NAME_PATTERN.search(name)
    ]
    # Skip paths and placeholders such as `postgres`, which would make labels machine-dependent.
    secrets = [value for value in values if not re.fullmatch(r".{0,7}|/.*|[a-z]{8,11}", value)]
    return sorted(secrets, key=len, reverse=True)
