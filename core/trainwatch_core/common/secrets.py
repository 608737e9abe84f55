"""Hides secrets in text and in settings. The Recorder uses this inside training, so it imports nothing heavy.

A job's words are masked where they enter (`Event`, `Transcript.line`, settings), because half of a secret that was
cut can no longer be recognised. All text is masked again where it leaves: `strict_json.dumps`, hooks and the report.
No pattern here passes over a character more than a bounded number of times, so the cost is linear.
"""

import os
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from trainwatch_core.common.secret_names import secrecy_of

MASK = "***"

_SHORTEST_IN_ENVIRONMENT = 8  # a shorter value, such as "1" or "true", occurs in any text
_PLACE_ENDINGS = ("_DIR", "_PATH", "_FILE")  # such a variable says where a secret is kept
_LONGEST_PLAIN_VALUE = 60

_GAP = r"""(?:\\?["'], ?\\?["']| +)"""  # between two arguments: on a command line, or in a printed list
_ARGUMENT = r"""[^\s"'\\]+"""

# In each of these, what follows the first group is the secret.
_KNOWN_FORMS = [
    re.compile(pattern)
    for pattern in (
        r"(?<![\w-])(hf_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|sk-|gsk_|wandb_v1_|AIza)"
        r"(?=[\w-]{0,40}?[A-Za-z0-9]{16})(?=[\w-]{0,60}?[A-Z0-9])[\w-]{20,}",
        r"\b(AKIA|ASIA)[A-Z0-9]{16}\b",
        r"(?<![\w-])()eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*",  # a JSON web token
        r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)[^-]+",
        r"(\b[Bb]earer +)(?![a-z]{1,15}\b(?![-.]\w))[\w.~+/=-]+",
        r"(hooks\.slack\.com/\w{1,20}/|discord(?:app)?\.com/api/(?:v\d+/)?webhooks/|\.office\.com/webhook\w{0,2}/)"
        + _ARGUMENT,
        rf"(\bwandb{_GAP}login{_GAP}(?:(?:--host{_GAP}|(?=--))[^\s\"']{{1,200}}+{_GAP}){{0,4}}+)"
        rf"(?![-`]|[a-z]{{1,6}}(?![\w-])){_ARGUMENT}",  # but not "run wandb login to …"
        rf"(\b(?:sshpass|login)\b[^\n]{{0,100}}?(?<![\w-])-p{_GAP}){_ARGUMENT}",
        rf"((?<![\w-])(?:-u|--user){_GAP}[\"']?[\w.@-]{{1,80}}:)(?!//){_ARGUMENT}",  # as curl takes a password
        r"(?i)([?&;](?:[\w-]{0,20}signature|sig)=)[^\s\"'&]+",  # a signed address
    )
]
_ADDRESS = re.compile(r"""(https?)?://((?:[^\s"/]|/(?!/))++)""")
_PORT = re.compile(r"[^:]*(?::\d*)?")

# A name, and whatever leads from it to its value.
_NAMED = re.compile(
    r"""
    (?<![\w.-]) (?:
        (?:name|key) \\?["']? [:=]\ ? \\?["'] (?P<entry>[\w.-]{1,80}+) \\?["'],\ ? \\?["']? value \\?["']? [:=]\ ?
      | (?P<flag>--[\w.-]{1,80}+) (?: \ ++(?!=) | \\?["'],\ ?+ ) (?!\\?["']?--)
      | (?P<name>[\w.-]{1,80}+) (?:\\?["']\]?)? (?: \ ++=\ *+ | = | :\ *+ ) (?![=:]|//)
    )""",
    re.VERBOSE,
)
_QUOTED_VALUE = re.compile(
    r"""
      b? " (?:[^"\\\n]|\\.)*+ "?
    | b? ' (?:[^'\\\n]|\\.)*+ '?
    | \\" [^"\n]*+ "?        # in JSON that is itself quoted
    | \[ ["'] [^\]\n]*+ \]?  # a list of texts
    """,
    re.VERBOSE,
)
# It ends at a space, at the next assignment, or at the quote that closes the text around it.
_BARE_VALUE = re.compile(r"""(?:\\?["']?(?i:bearer|basic|token) +)?(?:(?![,;&][\w.-]{1,80}=|["'][,\]})])\S)++""")
_CLOSING_MARKS = "\"'`,;)]}"

_NO_VALUE = {"", "none", "null", "true", "false"}
_NUMBER_OR_SPECIAL_TOKEN = re.compile(r"[-+]?[\d.,]+(?:e[-+]?\d+)?[a-z/%]{0,4}|nan|inf|<.*>|\[[A-Z]+\]?|\W+")
_PLAIN_WORD = re.compile(r"(?:[A-Z]?[a-z]{1,20})?\d{0,2}|\d+")


class Masker:
    """Knows the secrets in the environment as it is at its first text. One serves for many texts."""

    @cached_property
    def _known_values(self) -> list[str]:
        """Not read before there is a text to mask: the settings of a sweep's many runs may be only numbers."""
        values = {
            value
            for name, value in os.environ.items()
            if len(value) >= _SHORTEST_IN_ENVIRONMENT and not name.endswith(_PLACE_ENDINGS) and is_secret(name, value)
        }
        return sorted(values, key=len, reverse=True)  # one may contain another

    def text(self, text: str) -> str:
        for value in self._known_values:
            text = text.replace(value, MASK)
        if "://" in text:
            text = _ADDRESS.sub(_without_login, text)
        for form in _KNOWN_FORMS:
            text = form.sub(_without_ending, text)
        return _without_named_values(text)

    def settings(self, settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
        return {key: self._setting(prefix + _name_of(key, settings), value) for key, value in settings.items()}

    def _setting(self, name: str, value: object) -> object:
        if isinstance(value, Mapping):
            return self.settings(value, f"{name}/")
        if isinstance(value, list | tuple):
            return MASK if value and secrecy_of(name) == "secret" else self._items(name, value)
        if is_secret(name, value):
            return MASK
        return self.text(value) if isinstance(value, str) else value

    def _items(self, name: str, items: Sequence[object]) -> list[object]:
        """In a list of arguments, as in a pair such as ["HF_TOKEN", "…"], an item is named by what comes before it."""
        masked_items = []
        own_name = name
        for earlier, item in zip([None, *items], items, strict=False):
            masked_items.append(self._setting(own_name, item))
            text = item if isinstance(item, str) else ""
            is_a_flag = text.startswith("--") and "=" not in text
            opens_a_pair = len(items) == 2 and text[:1].isupper()
            if (earlier, text) == ("wandb", "login"):
                own_name = "wandb_key"
            else:
                own_name = text if is_a_flag or opens_a_pair else name
        return masked_items


def masked_text(text: str) -> str:
    return Masker().text(text) if text else text


def masked(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of flat or nested settings in which every secret is MASK."""
    return Masker().settings(settings)


def is_secret(name: str, value: object) -> bool:
    secrecy = secrecy_of(name)
    if secrecy is None:
        return False
    text = str(value)
    if text.lower() in _NO_VALUE:
        return False
    if secrecy == "secret" or len(text) > _LONGEST_PLAIN_VALUE:
        return True
    if _NUMBER_OR_SPECIAL_TOKEN.fullmatch(text):
        return False
    return secrecy == "token" or not _is_plain_name(text)


def _is_plain_name(text: str) -> bool:
    """True of a column or a user, such as val/top1, and false of anything that was drawn at random."""
    return len(text) <= _LONGEST_PLAIN_VALUE and all(map(_PLAIN_WORD.fullmatch, re.split(r"[\W_]", text)))


def _name_of(key: object, settings: Mapping[str, Any]) -> str:
    """In {"name": "HF_TOKEN", "value": …}, be it nested or flat, the value goes by the name beside it."""
    parent, slash, last = str(key).rpartition("/")
    if last.lower() == "value":
        for label in ("name", "Name", "key", "Key"):
            if isinstance(name := settings.get(parent + slash + label), str) and secrecy_of(name):
                return name
    return str(key)


def _without_ending(found: re.Match[str]) -> str:
    return found[1] + MASK


def _without_login(address: re.Match[str]) -> str:
    is_web, rest = address[1], address[2]
    authority = rest.partition("/")[0]
    has_slash_in_password = "@" not in authority and not _PORT.fullmatch(authority) and "[" not in authority
    login = (rest if has_slash_in_password else authority).rpartition("@")[0]
    if not login:
        return address[0]
    user, colon, password = login.partition(":")
    if is_web and not (password and _is_plain_name(user)):  # a token may stand in the user's place
        user = MASK
    return f"{is_web or ''}://{user}{colon}{MASK if password else ''}{rest[len(login) :]}"


def _without_named_values(text: str) -> str:
    pieces, done = [], 0
    for named in _NAMED.finditer(text):
        name, start = named["entry"] or named["flag"] or named["name"], named.end()
        if start < done or not secrecy_of(name):
            continue
        value = _value_at(text, start)
        if is_secret(name, value.strip("\"'\\")):
            pieces += [text[done:start], MASK]
            done = start + len(value)
    return "".join([*pieces, text[done:]])


def _value_at(text: str, start: int) -> str:
    if quoted := _QUOTED_VALUE.match(text, start):
        return quoted[0]
    bare = _BARE_VALUE.match(text, start)
    return bare[0].rstrip(_CLOSING_MARKS) if bare else ""
