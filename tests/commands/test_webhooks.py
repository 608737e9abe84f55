"""What a webhook is sent, and what counts as delivered. Every receiver is a stand-in on loopback."""

import http.server
import json
import threading
from contextlib import contextmanager

import pytest

from trainwatch_core.stability.alerts import Alert
from trainwatch_core.watch import webhook
from trainwatch_core.watch.alarms import Alarm
from trainwatch_core.watch.hooks import Hooks

TEAMS, GOOGLE_CHAT = "/workflows/1a/triggers/manual/paths/invoke?sig=x", "/v1/spaces/AAA/messages?key=k&token=t"


def alarm_of(message, **more):
    return Alarm("run", Alert("crash", "critical", None, 1, 1, message, **more))


@contextmanager
def answering(*statuses):
    """A webhook on loopback that gives these answers in turn, and the requests that it gets."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append((self.path, self.headers["User-Agent"], body))
            self.send_response(statuses[len(requests) - 1])
            if statuses[len(requests) - 1] == 429:
                self.send_header("Retry-After", "7")
            self.send_header("Location", "/home")
            self.end_headers()

        def do_GET(self):
            requests.append((self.path, self.headers["User-Agent"], None))
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


@pytest.fixture
def pauses(monkeypatch):
    asked = []
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(webhook.time, "sleep", asked.append)
    return asked


def test_a_webhook_is_tried_again_as_the_server_asks(pauses):
    alarm = alarm_of("in __init__ *@everyone*")
    with answering(429, 503, 200) as (url, requests):
        assert webhook.post(f"{url}/api/webhooks/1/secret", alarm, seconds=30) is None
    assert pauses == [7, 1]
    path, agent, body = requests[-1]
    assert (path, agent.split()[0]) == ("/api/webhooks/1/secret?wait=true", "DiscordBot")
    assert r"\_\_init\_\_ \*@everyone\*" in body["content"]
    assert (body["allowed_mentions"], body["mrkdwn"]) == ({"parse": []}, False)


def test_a_webhook_that_is_refused_is_not_tried_again(pauses):
    with answering(404) as (url, requests):
        failure = webhook.post(f"{url}/secret", alarm_of("x"), seconds=30)
    assert (failure, len(requests), pauses) == ("--webhook to 127.0.0.1 failed: Not Found", 1, [])


def delivered(path, alarm):
    with answering(200) as (url, requests):
        assert webhook.post(url + path, alarm, seconds=30) is None
    return requests[0][2]


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_is_a_failure(pauses, status):
    with answering(status) as (url, requests):
        failure = webhook.post(f"{url}/mistyped", alarm_of("x"), seconds=30)
    assert failure == f"--webhook to 127.0.0.1 failed: it answered with a redirect ({status}), so check the URL"
    assert (len(requests), pauses) == (1, [])


@pytest.mark.parametrize("path", ["/services/T1/B1/x", "/api/webhooks/1/x", TEAMS, GOOGLE_CHAT])
def test_no_receiver_gets_the_batch_or_a_secret(pauses, path):
    sent = json.dumps(delivered(path, alarm_of("upload --token hunter2 failed", batch=("a private letter",))))
    assert ("upload --token" in sent, "hunter2" in sent, "private" in sent) == (True, False, False)


def test_google_chat_gets_text_alone(pauses):
    body = delivered(GOOGLE_CHAT, alarm_of("``` <users/all>"))
    assert list(body) == ["text"]
    assert (body["text"].count("```"), "<users/all>" in body["text"]) == (2, False)


def test_teams_gets_a_card(pauses):
    body = delivered(TEAMS, alarm_of("in __init__"))
    (attachment,) = body["attachments"]
    assert (body["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    (run,) = attachment["content"]["body"][0]["inlines"]
    assert (run["type"], run["text"][:28]) == ("TextRun", "CRITICAL in run: in __init__")


def test_a_command_gets_the_batch_but_no_secret(tmp_path):
    hooks = Hooks(f'cd "{tmp_path}"; cat > input; echo "$TRAINWATCH_MESSAGE" > variable', None)
    hooks.fire(alarm_of("upload --token hunter2", batch=("a letter",)))
    hooks.wait()
    given = json.loads((tmp_path / "input").read_text())
    assert (given["message"], given["batch"]) == ("upload --token ***", ["a letter"])
    assert (tmp_path / "variable").read_text() == "upload --token ***\n"
