"""Run by `make test-fresh`, in an environment that holds the installed product and nothing else."""

import importlib
import json
import pkgutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tokenizers
from safetensors.numpy import save_file

PRODUCT = Path(sys.executable).with_name("trainwatch-tui")
NEED_AN_EXTRA = ("trainwatch_core.recording.", "trainwatch_tui.mcp_server")  # torch and the trainers; mcp
TOKENIZER = {
    "version": "1.0",
    "truncation": {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0},
    "added_tokens": [],
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"},
}


def report_of(*arguments):
    return json.loads(subprocess.check_output([PRODUCT, *arguments, "--json"]))


def import_everything():
    for package in map(importlib.import_module, ("trainwatch_core", "trainwatch_tui")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.startswith(NEED_AN_EXTRA) and not module.name.endswith("__main__"):
                importlib.import_module(module.name)


def run_the_commands(folder):
    (folder / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    (folder / "data.jsonl").write_text('{"text": "one two three four five"}\n')
    assert report_of("inspect", folder / "data.jsonl", "--tokenizer", folder)["lengths"]["max"] == 5

    save_file({"embed.weight": np.ones((4, 2), np.float32)}, folder / "model.safetensors")
    (folder / "chat_template.jinja").write_text("{% for message in messages %}{{ message.content }}{% endfor %}")
    report = report_of("inspect", folder, "--stats")
    assert (report["parameter_count"], report["problems"], "chat template" in report["checked"]) == (8, [], True)

    (folder / "run.csv").write_text("step,loss\n" + "".join(f"{step},{1 / step}\n" for step in range(1, 50)))
    assert report_of("check", folder / "run.csv")["runs"][0]["metrics"]["loss"]["count"] == 49
    subprocess.check_call([PRODUCT, "--demo", "--snapshot", folder / "demo.svg"])


if __name__ == "__main__":
    import_everything()
    with tempfile.TemporaryDirectory() as scratch:
        run_the_commands(Path(scratch))
    print(f"A fresh install works, with tokenizers {tokenizers.__version__}.")
