"""What the log may say of a statement that failed before it became a job. Its text may be malformed in any way."""

import re

_READ_CHARACTERS = 10_000
_KEPT_CHARACTERS = 300
_HIDDEN = "'…'"
# A quoted name, a comment, a string in each of its spellings, or else a quote that is never closed.
_QUOTED = re.compile(
    r"""(?P<name>"[^"]*")|(?P<comment>--[^\n]*|/\*.*\*/)"""
    r"""|\b[eE]'(?P<escaped>(?:[^'\\]|\\.|'')*+)'|'(?P<plain>(?:[^']|'')*+)'"""
    r"""|(?P<tag>\$(?:[^\W\d]\w*)?\$)(?P<long>.*?)(?P=tag)|(?P<open>['"]|/\*|\$\w*\$)""",
    re.DOTALL,
)
# Where these are, a credential may have no quotes, or those of a name.
_CREDENTIALS = re.compile(r"secret|passw|token|credential|key_id|_key\s*(?:=|to\b)|\battach\b|://", re.IGNORECASE)
_QUOTED_IN_ERROR = re.compile(r"""(?<!\w)(?:"(.*?)"+|'(.*?)'+|`(.*?)`)(?!\w)""")
_ERROR_CLASS = re.compile(r"(?:[A-Z]\w* )+Error(?=:)")


def redact(sql: str, error: str, *, has_parameters: bool) -> tuple[str, str]:
    """The statement without its strings and comments, and as much of the error as cannot quote them or a parameter."""
    text = sql[:_READ_CHARACTERS]
    found = list(_QUOTED.finditer(text))
    shown = _QUOTED.sub(lambda each: each["name"] or (" " if each["comment"] else _HIDDEN), text)
    stop = None
    if any(each["open"] for each in found):  # Then there is no telling what is inside a string.
        shown, stop = text[: found[0].start()], found[0].start()
    if credential := _CREDENTIALS.search(shown):
        stop = credential.start() if credential[0] == "://" else credential.end()
    shown = " ".join((shown if stop is None else f"{shown[:stop]} …").split())
    if stop is not None or has_parameters or text != sql:
        error_class = _ERROR_CLASS.match(error)
        return shown[:_KEPT_CHARACTERS], f"{error_class[0] if error_class else 'Error'} (only its client is told more)"

    def unless_shown(quoted: re.Match[str]) -> str:
        return quoted[0] if quoted[0][1:-1].lower() in shown.lower() else _HIDDEN

    # Its later lines repeat the statement.
    message = _QUOTED_IN_ERROR.sub(unless_shown, error.partition("\n")[0][:_READ_CHARACTERS])
    strings = {each["plain"] or each["escaped"] or each["long"] or "" for each in found}
    for string in sorted(filter(None, strings), key=len, reverse=True):
        if (line := string.partition("\n")[0]) and line in message:
            message = re.sub(rf"(?<!\w){re.escape(line)}(?!\w)", "…", message)
    return shown[:_KEPT_CHARACTERS], message[:_KEPT_CHARACTERS]
