"""Posts an alarm in a form that Slack, Discord, Teams, Google Chat and any other receiver can take."""

import encodings.idna  # noqa: F401 - a host name needs it, and a late import may find no file descriptor
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from http.client import HTTPException
from importlib.metadata import version
from urllib.error import HTTPError
from urllib.parse import parse_qsl, urlencode, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from trainwatch_core.common import strict_json
from trainwatch_core.common.secrets import masked, masked_text
from trainwatch_core.watch.alarms import Alarm

_TRIES = 5
_FIRST_PAUSE_SECONDS = 0.5  # it doubles
_CHAT_CHARACTERS = 1900  # Discord takes 2,000
_MARKDOWN = re.compile(r"[\\*_~`|\[\]<>#]|^[-+]|(?<=http):|(?<=https):", re.MULTILINE)
_DISCORD_PATH = re.compile(r"/api(?:/v\d+)?/webhooks/")
_GOOGLE_CHAT_PATH = re.compile(r"/v1/spaces/[^/]+/messages")
_TEAMS_PATH = re.compile(r"/workflows/[^/]+/triggers/|/webhookb2/")
_ZERO_WIDTH_SPACE = "\u200b"
_SUPPRESS_EMBEDS = 1 << 2
_PRODUCT = "trainwatch-tui"
_HEADERS = {
    "Content-Type": "application/json",
    "User-Agent": f"DiscordBot ({_PRODUCT}, {version(_PRODUCT)})",  # the form that Discord requires
}


class _NoRedirects(HTTPRedirectHandler):
    """urllib would follow one with an empty GET. Slack answers a mistyped URL with a redirect to its home page."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def post(url: str, alarm: Alarm, seconds: float) -> str | None:
    """Returns what went wrong. It tries again after a passing failure, for up to three times `seconds`."""
    deadline = time.monotonic() + 3 * seconds
    for tried in range(1, _TRIES + 1):
        pause: float | None = _FIRST_PAUSE_SECONDS * 2 ** (tried - 1)
        try:
            request = Request(_confirming(url), strict_json.dumps_verbatim(_body(url, alarm)).encode(), _HEADERS)
            with build_opener(_NoRedirects).open(request, timeout=seconds):
                return None
        except HTTPError as error:
            with error:
                may_pass = error.code == HTTPStatus.TOO_MANY_REQUESTS or error.code >= HTTPStatus.INTERNAL_SERVER_ERROR
                reason, pause = _refusal(error), (_asked_pause(error) or pause) if may_pass else None
        except ValueError as error:
            reason, pause = type(error).__name__, None
        except (OSError, HTTPException) as error:
            reason = str(getattr(error, "reason", None) or type(error).__name__)
        if pause is None or tried == _TRIES or time.monotonic() + pause > deadline:
            break
        time.sleep(pause)
    host = "its address"
    with suppress(ValueError):
        host = urlsplit(url).hostname or host  # the rest of the URL is a secret
    return f"--webhook to {host} failed: {reason}"


def _refusal(error: HTTPError) -> str:
    if HTTPStatus.MULTIPLE_CHOICES <= error.code < HTTPStatus.BAD_REQUEST:
        return f"it answered with a redirect ({error.code}), so check the URL"
    return error.reason


def _confirming(url: str) -> str:
    """Without `wait=true`, Discord answers that all is well even if it drops the message."""
    parts = urlsplit(url)
    query = dict(parse_qsl(parts.query))
    if not _DISCORD_PATH.match(parts.path) or "wait" in query:
        return url
    return parts._replace(query=urlencode(query | {"wait": "true"})).geturl()


def _body(url: str, alarm: Alarm) -> dict[str, object]:
    """No receiver may take the log's words for markup or a mention."""
    alert, path = alarm.alert, urlsplit(url).path
    words = masked_text(f"{alert.severity.upper()} in {alarm.run}: {alert.message} {alert.advice}")[:_CHAT_CHARACTERS]
    if _GOOGLE_CHAT_PATH.match(path):  # it refuses any key that it does not know
        return _for_google_chat(words)
    fields = masked(alarm.to_json())
    fields.pop("batch", None)  # training text is private
    body = fields | _for_slack(words) | _for_discord(words)
    return body | _for_teams(words) if _TEAMS_PATH.search(path) else body


def _for_slack(words: str) -> dict[str, object]:
    return {"text": words.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"), "mrkdwn": False}


def _for_discord(words: str) -> dict[str, object]:
    escaped = _MARKDOWN.sub(lambda mark: "\\" + mark[0], words)[:_CHAT_CHARACTERS]
    return {"content": escaped, "allowed_mentions": {"parse": []}, "flags": _SUPPRESS_EMBEDS}


def _for_google_chat(words: str) -> dict[str, object]:
    """It has no escapes. So the words are a block of code, in which no mention such as <users/all> is left whole."""
    literal = words.replace("`", "'").replace("<", f"<{_ZERO_WIDTH_SPACE}")
    return {"text": f"```\n{literal}\n```"}


def _for_teams(words: str) -> dict[str, object]:
    """An Adaptive Card. A TextBlock would be read as Markdown, and a TextRun is not."""
    paragraph = {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": words}]}
    card = {"type": "AdaptiveCard", "version": "1.2", "body": [paragraph]}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


def _asked_pause(error: HTTPError) -> float | None:
    asked = error.headers.get("Retry-After", "")
    with suppress(ValueError):
        return max(0.0, float(asked))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(asked).timestamp() - time.time())
    return None
