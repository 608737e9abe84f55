"""What a job writes, in several files, is one run; what two jobs write is two."""

import json
import os
import resource
import shutil

import pytest
from torch.utils.tensorboard import SummaryWriter

from trainwatch_core.discovery.glance import contents_of
from trainwatch_core.formats.base import ReadOptions
from trainwatch_core.formats.console.format import ConsoleLog
from trainwatch_core.inputs.recognition import is_metrics_log
from trainwatch_core.names import Roles
from watching import Watcher, append, command, lines, numbered, points, read, read_all, steps

OUT_OF_MEMORY = (
    'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\n'
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
)


def printed(numbers):
    return "".join(f"step {step} loss {1 / step:.4f}\n" for step in numbers)


def write(folder, files):
    """In the order given, a minute apart."""
    for place, (name, text) in enumerate(files.items()):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        os.utime(path, (1.79e9 + 60 * place,) * 2)


@pytest.mark.parametrize("named", [["."], ["metrics.jsonl", "slurm-42.out"]])
def test_metrics_console_and_settings_are_one_run(tmp_path, named):
    files = {
        ".hydra/config.yaml": "optim:\n  lr: 3e-4\napi_key: private\n",
        "metrics.jsonl": numbered(range(1, 31)),
        "slurm-42.out": printed(range(1, 31)) + OUT_OF_MEMORY,
    }
    write(tmp_path, files)
    run = read(*(tmp_path / name for name in named))
    assert (run.state, [alert.kind for alert in run.alerts]) == ("crashed", ["crash"])
    assert points(run) == [(step, 1 / step) for step in range(1, 31)]
    assert run.to_json()["config"]["optim/lr"] == 3e-4
    assert "private" not in str(run.to_json())


def test_a_crash_is_not_pinned_on_the_job_next_door(tmp_path):
    files = {"a/metrics.jsonl": numbered(range(1, 31)), "b/metrics.jsonl": numbered(range(1, 11))}
    write(tmp_path, files | {"b/train.log": printed(range(1, 11)) + OUT_OF_MEMORY})
    assert {run.name: run.verdict for run in read_all(tmp_path).runs} == {"a": "ok", "b": "critical"}


def test_a_job_that_died_before_its_first_step_is_listed(tmp_path):
    write(tmp_path, {"a/metrics.jsonl": numbered([1, 2]), "b/slurm-7.out": "Loading the model\n" + OUT_OF_MEMORY})
    assert sorted(run.state for run in read_all(tmp_path).runs) == ["crashed", "unknown"]


@pytest.mark.parametrize(("second_start", "second_lr", "runs"), [(21, 0.1, 1), (0, 0.1, 2), (21, 0.2, 2)])
def test_a_requeue_goes_on_with_the_same_settings(tmp_path, second_start, second_lr, runs):
    for version, (first, last, lr) in enumerate([(0, 30, 0.1), (second_start, 60, second_lr)]):
        table = "step,loss\n" + "".join(f"{step},{1 / (step + 1)}\n" for step in range(first, last))
        write(tmp_path, {f"version_{version}/hparams.yaml": f"lr: {lr}\n", f"version_{version}/metrics.csv": table})
    found = read_all(tmp_path).runs
    assert len(found) == runs
    assert sum(alert.kind == "restart" for run in found for alert in run.alerts) == (runs == 1)


def test_event_folders_of_add_scalars_and_add_hparams_belong_to_their_run(tmp_path):
    with SummaryWriter(tmp_path / "run") as writer:
        for step in range(1, 6):
            writer.add_scalar("lr", 0.5, step)
            writer.add_scalars("loss", {"train": 8 - step, "val": 9 - step}, step)
        writer.add_hparams({"width": 64}, {"final": 1.0})
    run = read(tmp_path)
    assert points(run, run.roles.loss) == [(step, 8 - step) for step in range(1, 6)]
    assert points(run, run.roles.val_loss)[-1] == (5, 4)
    assert run.to_json()["config"] == {"width": 64}


def test_a_csv_row_after_a_hole_is_counted_and_not_read_shifted(tmp_path):
    (path := tmp_path / "log.csv").write_bytes(
        b"step,loss,lr\n1,2.0,0.1\n2,1.9,0.1\n" + b"\0" * 64 + b"7,0.1\n9,1.5,0.1\n"
    )
    run = read(path)
    assert (points(run), run.skipped_lines > 0) == ([(1, 2.0), (2, 1.9), (9, 1.5)], True)


def test_json_lines_that_start_with_a_hole(log):
    log.write_bytes(b"\0" * 5000 + numbered([5, 6, 7]).encode())
    assert (read(log).format, steps(read(log))[-2:]) == ("jsonl", [6, 7])


def test_export_refuses_to_overwrite_a_rank_file(tmp_path):
    write(tmp_path, {"run.csv": "step,loss\n1,2\n", "run.rank1.csv": "step,loss\n1,4\n"})
    assert command("export", "run.csv", "-o", "run.rank1.csv", cwd=tmp_path).returncode == 2
    assert (tmp_path / "run.rank1.csv").read_text() == "step,loss\n1,4\n"


def test_csv_export_writes_no_control_characters(log):
    log.write_text(lines([{"step": 1, "run": "a\x1b[2J", "loss\x07": 1}]))
    assert command("export", log, "-o", output := log.with_name("out.csv")).returncode == 0
    assert output.read_text().splitlines()[1] == r'"a\x1b[2J",1,,"loss\x07",1'


def test_a_pipes_last_object_is_recorded_without_its_newline(tmp_path):
    words = "--follow", "-", "--record", "kept", "--snapshot", "x.svg"
    assert command(*words, cwd=tmp_path, input=numbered([1, 2]).rstrip()).returncode == 0
    assert (tmp_path / "kept").read_text() == numbered([1, 2])


def test_a_folder_that_is_deleted_and_made_again(tmp_path, follow):
    write(folder := tmp_path / "outputs", {"a/run.jsonl": numbered([1, 2])})
    watcher = follow(folder)
    watcher.until_step(2)
    shutil.rmtree(folder)
    watcher.look(after=60)
    write(folder, {"a/run.jsonl": numbered([1, 2, 3]), "b/run.jsonl": numbered([7])})
    watcher.look(after=60)
    append(folder / "b" / "run.jsonl", numbered([8]))
    snapshot = watcher.until(lambda snapshot: {run.name: run.step for run in snapshot.runs} == {"a": 3, "b": 8})
    assert not snapshot.notices


@pytest.mark.parametrize("kind", ["ranks", "runs"])
def test_more_files_than_descriptors(tmp_path, kind):
    for number in range(300):
        name = f"run.rank{number}.jsonl".replace(".rank0", "") if kind == "ranks" else f"{number}/run.jsonl"
        write(tmp_path, {name: numbered([1, 2]) + lines([{"step": 3, "loss": "nan" if number == 277 else 0.3}])})
    few = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))  # noqa: E731
    runs = json.loads(command("check", tmp_path, "--json", preexec_fn=few).stdout)["runs"]
    blamed = [(run["name"], alert.get("rank")) for run in runs for alert in run["alerts"]]
    if kind == "ranks":
        assert (len(runs[0]["ranks"]), blamed[0][1]) == (300, 277)
    else:
        assert (len(runs), blamed) == (300, [("277", None)])


def test_the_console_of_a_requeued_job_is_never_judged_as_a_second_run(tmp_path):
    write(tmp_path, {"metrics.jsonl": numbered(range(1, 30)), "slurm-41.out": printed(range(1, 30))})
    (tmp_path / "slurm-42.out").write_text("Loading the checkpoint\n")
    with Watcher(tmp_path) as watcher:
        watcher.look()
        append(tmp_path / "metrics.jsonl", numbered(range(20, 26)))
        append(tmp_path / "slurm-42.out", printed(range(20, 26)))
        assert [len(run.consoles) for run in watcher.look().runs] == [2]


def test_an_earlier_jobs_crash_keeps_its_console_line(tmp_path):
    crash = lines([{"event": "crash", "message": "ValueError: bad shard"}, {"event": "start", "trainwatch": 1}])
    traceback = 'Traceback (most recent call last):\n  File "train.py", line 9\nValueError: bad shard\n'
    consoles = {"slurm-41.out": printed(range(1, 30)) + traceback, "slurm-42.out": printed(range(20, 60))}
    write(tmp_path, {**consoles, "metrics.jsonl": numbered(range(1, 30)) + crash + numbered(range(20, 60))})
    run = read(tmp_path)
    console, line = run.console_line(next(alert for alert in run.alerts if alert.kind == "crash"))
    assert console.transcript.line(line) == "ValueError: bad shard"


def test_a_tokenizer_is_not_tried_as_a_console(tmp_path, monkeypatch):
    tried = []
    monkeypatch.setattr(ConsoleLog, "evidence_at", lambda *arguments: tried.append(arguments))
    vocabulary = json.dumps({"model": {"vocab": {f"word{n}": n for n in range(2000)}}}, indent=2)
    write(tmp_path, {"tokenizer.json": vocabulary})
    assert not is_metrics_log(tmp_path / "tokenizer.json") and not tried


def test_a_found_log_past_a_limit_costs_no_other_run_its_verdict(tmp_path):
    wide = json.dumps({"step": 1, "loss": 1.0} | {f"m{n}": n for n in range(20_001)}) + "\n"
    write(tmp_path, {"a/train.log": printed(range(1, 9)) + OUT_OF_MEMORY, "b/metrics.jsonl": wide})
    done = command("check", tmp_path, "--brief")
    assert done.returncode == 1 and "a: CRITICAL" in done.stdout
    assert "b: OK" not in done.stdout and "Part of it went unread" in done.stdout
    assert "limit of 20,000 metrics" in read_all(tmp_path).runs[1].all_doubts[0]
    assert command("check", tmp_path / "a", tmp_path / "b" / "metrics.jsonl").returncode == 2
    assert command("check", tmp_path / "b").returncode == 2


@pytest.mark.parametrize(
    "marker",
    ["v/pyvenv.cfg", "c/conda-meta/history", "t/CACHEDIR.TAG", "models--a--b/refs/main", "datasets--a/blobs/0"],
)
def test_environments_and_caches_are_searched_only_if_named(tmp_path, marker):
    skipped = marker.split("/")[0]
    write(tmp_path, {marker: "", f"{skipped}/x/run.jsonl": numbered([1, 2]), "models--mine/run.jsonl": numbered([1])})
    assert read(tmp_path).name == "models--mine"
    assert read(tmp_path / skipped).name == "x"


MODEL = {"config.json": "{}", "model.safetensors": ""}
STATE = json.dumps({"global_step": 2, "log_history": [{"step": 1, "loss": 2.0}, {"step": 2, "loss": 1.0}]}, indent=2)


@pytest.mark.parametrize(
    ("files", "contents"),
    [
        ({"run.jsonl": numbered([1, 2])}, "one run"),
        (MODEL | {"run.jsonl": numbered([1, 2])}, "one run"),
        (MODEL | {"checkpoint-2/trainer_state.json": STATE}, "one run"),
        (MODEL | {"trainer_state.json": STATE}, "a model and its run"),
        (MODEL, "no run"),
        ({"train.jsonl": '{"step": 1, "text": "Boil the water."}\n'}, "no run"),
        ({"a/run.jsonl": numbered([1, 2]), "b/run.jsonl": numbered([1, 2, 3])}, "several runs"),
    ],
)
def test_a_glance_tells_a_run_from_a_model_and_a_data_set(tmp_path, files, contents):
    write(tmp_path, files)
    assert contents_of(tmp_path, ReadOptions(), Roles()) == contents
