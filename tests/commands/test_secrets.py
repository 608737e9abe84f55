"""What counts as a secret, what does not, and that none reaches any output."""

import json

import pytest

from trainwatch_core import Recorder
from trainwatch_core.common.secrets import masked, masked_text
from trainwatch_core.settings.flat import flatten
from trainwatch_tui.cli import main

SECRET = "Zq7x9Kw2"
RANDOM = SECRET * 5


@pytest.mark.parametrize(
    "key",
    [
        *("hub_token", "HF_TOKEN", "token", "apiKey", "wandb/key", "db.password", "AWS_SECRET_ACCESS_KEY", "secrets/a"),
        *("PGPASSWORD", "MYSQL_PWD", "gemini_key", "unheard_of_key", "github_pat", "X-Api-Key", "SLACK_WEBHOOK_URL"),
    ],
)
def test_secret_settings(key):
    assert masked({key: SECRET}) == {key: "***"}


def test_ordinary_settings_survive():
    settings = {
        **{"max_tokens": 512, "eos_token": "</s>", "pad_token": "PAD", "eos_token_id": 2, "tokenizer": "gpt2"},
        **{"text_key": "TEXT", "chosen_key": "chosen_v2", "best_key": "val/top1", "num_key_value_heads": 8},
        **{"author": "me", "use_auth_token": True, "response_token": "<|assistant|>", "forward_pass": "fused"},
        **{"columns": ["token", "label"], "repo": "ssh://git@example.invalid/x.git", "seed_key": 42},
    }
    assert masked(settings) == settings


def test_secrets_are_masked_wherever_they_are():
    settings = {
        "db": {"password": 1234, "url": "postgresql://me:hunter2@db/runs"},
        "argv": ["--lr", "0.1", "--api-key", "hunter2", "--hub_token=hunter2"],
        "command": "train.py --token hunter2 lr=1 wandb.api_key='hunter 2'",
        "hub_token": None,
    }
    assert masked(settings) == {
        "db": {"password": "***", "url": "postgresql://me:***@db/runs"},
        "argv": ["--lr", "0.1", "--api-key", "***", "--hub_token=***"],
        "command": "train.py --token *** lr=1 wandb.api_key=***",
        "hub_token": None,
    }


@pytest.mark.parametrize("arrange", [dict, flatten])
@pytest.mark.parametrize(
    "value",
    [
        [{"name": "HF_TOKEN", "value": SECRET}],
        [{"Key": "DB_PASSWORD", "Value": SECRET}],
        [["HF_TOKEN", SECRET]],
        [f"HF_TOKEN={SECRET}"],
        ["wandb", "login", SECRET],
        {"Authorization": f"Bearer {SECRET}"},
        "x" * 3970 + f" postgres://u:{RANDOM}@db.invalid",  # the cut falls before the @
    ],
)
def test_secrets_in_lists_and_long_texts(arrange, value):
    assert SECRET not in json.dumps(masked(arrange({"env": value})))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Command 'up --token §' returned 1", "Command 'up --token ***' returned 1"),
        ("['train.py', '--hub_token', '§', '--lr', '1']", "['train.py', '--hub_token', ***, '--lr', '1']"),
        ("['--hub_token=§','--lr']", "['--hub_token=***','--lr']"),
        ("--password a&§,§ --lr 1", "--password *** --lr 1"),
        ("postgres://u:§@db.invalid/runs?api_key=§&a=1", "postgres://u:***@db.invalid/runs?api_key=***&a=1"),
        ("redis://:§@§@db.invalid:6379", "redis://:***@db.invalid:6379"),
        ("s3://id:§/§@bucket/x", "s3://id:***@bucket/x"),
        ("https://§@git.invalid/x.git@main", "https://***@git.invalid/x.git@main"),
        ("https://§:x-oauth-basic@git.invalid", "https://***:***@git.invalid"),
        ("https://b.invalid/x?X-Amz-Signature=§&a=1", "https://b.invalid/x?X-Amz-Signature=***&a=1"),
        ("https://b.invalid/x?sv=2024&sig=§%3D", "https://b.invalid/x?sv=2024&sig=***"),
        ("https://b.invalid/x?key=§", "https://b.invalid/x?key=***"),
        ("https://hooks.slack.com/services/T0/B0/§", "https://hooks.slack.com/services/***"),
        ('curl -H "Authorization: Bearer §" -u me:§', 'curl -H "Authorization: ***" -u me:***'),
        ("Authorization: Basic §==", "Authorization: ***"),
        ("Illegal header value b'Bearer §'", "Illegal header value b'Bearer ***'"),
        ("wandb login --relogin --host https://w.invalid §", "wandb login --relogin --host https://w.invalid ***"),
        ("['wandb', 'login', '§']", "['wandb', 'login', '***']"),
        ("docker login -u me -p § r.invalid", "docker login -u me -p *** r.invalid"),
        ('wandb.login(key="§")', "wandb.login(key=***)"),
        ('os.environ["HF_TOKEN"] = "§"', 'os.environ["HF_TOKEN"] = ***'),
        ("+ PGPASSWORD=§ psql", "+ PGPASSWORD=*** psql"),
        ("  hub_token: §", "  hub_token: ***"),
        ("Namespace(lr=1, api_key='a §', seed=2)", "Namespace(lr=1, api_key=***, seed=2)"),
        ('[{"name": "HF_TOKEN", "value": "§"}]', '[{"name": "HF_TOKEN", "value": ***}]'),
        (r'"{\"api_key\": \"§\", \"lr\": 1}"', r'"{\"api_key\": ***, \"lr\": 1}"'),
        ("rejected hf_§§§§ and sk-proj-§§§", "rejected hf_*** and sk-***"),
    ],
)
def test_secrets_in_text(text, expected):
    assert masked_text(text.replace("§", SECRET)) == expected
    assert masked_text(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "step 5 | loss 2.1 | ms/token: 0.31 | loss_token=1e-3 | max_tokens=512 | eos_token='</s>'",
        "botocore.exceptions.NoCredentialsError: Unable to locate credentials",
        "KeyError: 'token'",
        "Missing key(s) in state_dict: 'lm_head.weight'; key: model.layers.0.weight",
        "train.py --use_auth_token --lr 1 --hub_token None",
        "http://localhost:8080/org/model@main hf_hub_download_with_a_long_name",
        "Run wandb login to sign in, with a bearer token",
    ],
)
def test_ordinary_text_survives(text):
    assert masked_text(text) == text


def test_the_values_of_secret_variables_are_masked_wherever_they_stand(monkeypatch):
    for name, value in {"MY_API_KEY": SECRET, "SECRETS_DIR": "/scratch/me", "USE_AUTH": "1"}.items():
        monkeypatch.setenv(name, value)
    assert masked_text(f"1 refusal of {SECRET} in /scratch/me") == "1 refusal of *** in /scratch/me"
    assert masked({"note": SECRET}) == {"note": "***"}


@pytest.mark.parametrize("padding", [0, 235])  # the longer message is cut inside the password
@pytest.mark.parametrize("source", ["job.out", "run.jsonl"])
def test_no_output_holds_the_secret_of_a_crash(tmp_path, capsys, source, padding):
    error = f"OSError: {'x' * padding} cannot reach postgres://u:{RANDOM}@db.invalid"
    steps = range(1, 30)
    console = [f"step {step} loss {1 / step:.4f}" for step in steps]
    console += ["Traceback (most recent call last):", '  File "a.py", line 1', f'    login(token="{SECRET}")', error]
    rows = [*({"step": step, "loss": 1 / step} for step in steps), {"event": "crash", "message": error}]
    log = tmp_path / source
    log.write_text("\n".join(console if source == "job.out" else map(json.dumps, rows)) + "\n")
    assert main(["check", str(log)]) == main(["check", str(log), "--json"]) == 1
    main(["report", str(log), "-o", str(tmp_path / "report.html")])
    for output in (capsys.readouterr().out, (tmp_path / "report.html").read_text()):
        assert ("postgres://u:***@" in output, SECRET in output) == (True, False)


def test_the_recorder_writes_no_secret_of_a_crash(tmp_path):
    with pytest.raises(OSError, match=SECRET), Recorder(tmp_path / "run.jsonl"):
        raise OSError(f"{'x' * 1960} postgres://u:{RANDOM}@db.invalid")
    written = (tmp_path / "run.jsonl").read_text()
    assert ("postgres://u:***@" in written, SECRET in written) == (True, False)
