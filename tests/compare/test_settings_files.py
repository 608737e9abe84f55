import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from trainwatch_core.settings.files import is_settings_file, read_settings
from trainwatch_core.settings.flat import flatten

EXPECTED = {"lr": 0.0003, "lora/r": 16, "lora/targets": ["q", "v"], "note": "größer"}
TEXTS = {
    "config.json": '{"lr": "3e-4", "lora": {"r": 16, "targets": ["q", "v"]},\n"note": "größer"}',
    "hparams.yaml": "lr: 3e-4\nlora:\n  r: 16\n  targets: [q, v]\nnote: größer\n",
    "params.toml": 'lr = 3e-4\nnote = "größer"\n[lora]\nr = 16\ntargets = ["q", "v"]\n',
}


def read(folder, name, text):
    (folder / name).write_text(text)
    return read_settings([folder / name])


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_every_format_gives_the_same_settings(tmp_path, name, encoding, newline):
    (tmp_path / name).write_text(TEXTS[name], encoding=encoding, newline=newline)
    assert is_settings_file(tmp_path / name)
    assert read_settings([tmp_path / name]) == (EXPECTED, [])


@pytest.mark.parametrize("name", ["tokenizer_config.json", "trainwatch.toml", ".hydra/hydra.yaml", "config.py"])
def test_other_files_are_not_settings(name):
    assert not is_settings_file(Path(name))


def test_hydra_overrides_add_the_choice_of_a_group(tmp_path):
    folder = tmp_path / ".hydra"
    folder.mkdir()
    (folder / "config.yaml").write_text("optimizer:\n  lr: 0.01\n")
    (folder / "overrides.yaml").write_text("- optimizer=adam\n- optimizer.lr=1e-2\n- ~dropout\n- +hub_token=abc\n")
    assert read_settings([folder]) == ({"optimizer/lr": 0.01, "optimizer": "adam", "hub_token": "***"}, [])


def test_python_tags_give_their_data(tmp_path):
    arguments = argparse.Namespace(lr=0.1, betas=(0.9, 0.99), data=Path("/data/set"), kind=dict)
    arguments.itself = arguments
    assert read(tmp_path, "hparams.yaml", yaml.dump({"args": arguments, "depth": 4}))[0] == {
        "args/lr": 0.1,
        "args/betas": [0.9, 0.99],
        "args/data": "/data/set",
        "args/kind": "builtins.dict",
        "args/itself": None,
        "depth": 4,
    }


def test_python_tags_are_never_run(tmp_path):
    text = f"lr: 0.1\nhook: !!python/object/apply:os.mkdir ['{tmp_path}/made']\n"
    assert read(tmp_path, "hparams.yaml", text)[0]["lr"] == 0.1
    assert not (tmp_path / "made").exists()


def test_yaml_merges_times_and_dates(tmp_path):
    text = "base: &base {a: 1, b: 2}\nrun: {<<: *base, b: 3}\nlimit: 12:30:00\nday: 2026-01-02\n"
    expected = {"base/a": 1, "base/b": 2, "run/a": 1, "run/b": 3, "limit": "12:30:00", "day": "2026-01-02"}
    assert read(tmp_path, "config.yaml", text) == (expected, [])


def test_wandb_config_is_unwrapped(tmp_path):
    text = "_wandb:\n  value: {cli_version: 0.2}\nlr:\n  value: 0.1\n"
    assert read(tmp_path, "config.yaml", text) == ({"lr": 0.1}, [])


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
BAD_FILES = {
    "broken": ("config.yaml", "password: hunter2\n  b: [", "line 2"),
    "aliases": ("config.yaml", ALIASES, "more than 100,000 values"),
    "deep yaml": ("config.yaml", "a: " + "[" * 100_000, "nest"),
    "deep json": ("config.json", "[" * 500_000, "nested"),
    "large": ("config.json", " " * 2_000_001, "larger than"),
    "list": ("config.json", "[1]", "not a table"),
    "toml": ("config.toml", "a = \n", "line 1"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_costs_only_its_own_settings(tmp_path, case):
    name, text, cause = BAD_FILES[case]
    (tmp_path / name).write_text(text)
    (tmp_path / "args.json").write_text('{"lr": 1}')
    settings, [note] = read_settings([tmp_path / name, tmp_path / "args.json"])
    assert settings == {"lr": 1}
    assert name in note and cause in note and "hunter2" not in note


def test_a_pipe_or_a_missing_file_gets_a_note(tmp_path):
    os.mkfifo(tmp_path / "config.json")
    settings, notes = read_settings([tmp_path / "config.json", tmp_path / "args.json"])
    assert settings == {}
    assert "not a regular file" in notes[0] and "no such file" in notes[1]


def test_only_numbers_become_numbers():
    same = {"id": "007", "commit": "4821e37", "day": "2024_01", "python_version": "3.10", "name": "nan"}
    assert flatten(same) == same
    texts = {"a": "16", "b": "-1.5E-3", "c": "False", "d": "None", "e": [{"f": ".5"}]}
    assert json.dumps(flatten(texts)) == '{"a": 16, "b": -0.0015, "c": false, "d": null, "e/0/f": 0.5}'


def test_yaml_is_imported_only_to_read_yaml():
    code = "import sys, trainwatch_core.settings; sys.exit('yaml' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
