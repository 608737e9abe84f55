import html
import threading
from xml.etree import ElementTree

import gguf
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from files_host import Host, settle
from rich.cells import cell_len
from weight_files import layered_weights, write_gguf, write_lora, write_safetensors

from trainwatch_tui.files import loading
from trainwatch_tui.themes import DARK, LIGHT


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "run"
    write_lora(folder / "adapter", layers=12)
    weights = layered_weights(layers=12)
    write_safetensors(folder / "step_9.safetensors", weights)
    weights["layers.2.mlp.up.weight"] *= 1.5
    weights["layers.5.attn.q.weight"] *= 1.1
    weights["layers.7.attn.v.weight"][0, 0] = np.nan
    write_safetensors(folder / "step_10.safetensors", weights)
    template = "{% for message in messages %}\n{{ message.content }}\n{% endfor %}"
    write_gguf(
        folder / "model.gguf", kind=gguf.GGMLQuantizationType.Q8_0, describe=lambda w: w.add_chat_template(template)
    )
    random = np.random.RandomState(0)
    columns = {"id": range(1200), "score": random.normal(size=1200), "split": random.choice(["train", "test"], 1200)}
    with pa.ipc.new_file(folder / "data.arrow", pa.table(columns).schema) as writer:
        writer.write_table(pa.table(columns))
    (folder / "metrics.jsonl").write_text("".join(f'{{"step": {step}, "loss": {1 / step}}}\n' for step in range(1, 9)))
    (folder / "settings.yaml").write_text("lr: 0.001\nname: first\n")
    return folder


async def test_moving_through_the_tree_previews_each_file(folder):
    app = Host(folder)
    async with app.run_test(size=(80, 20)) as pilot:
        await settle(pilot)
        assert "preview a model" in app.page
        for expected in ("LoRA", "1,200 rows", "follows this log", "GGUF v3", "lr: 0.001", "✔ No NaN", "has 1 NaN"):
            await settle(pilot, "down")
            assert expected in app.text


async def test_folders_unfold_and_the_root_can_move(folder, tmp_path):
    app = Host(folder)
    async with app.run_test(size=(140, 20)) as pilot:
        await settle(pilot, "down", "enter")
        assert "adapter_model.safetensors" in app.text
        await settle(pilot, "left")
        assert "adapter_model.safetensors" not in app.text
        app.pane.reveal(write_safetensors(tmp_path / "elsewhere" / "deep" / "far.safetensors"))
        await settle(pilot)
        assert "deep/" in app.text
        assert "11 tensors" in app.text
        await settle(pilot, "backspace")
        assert "elsewhere/" in app.text


async def test_enter_follows_a_log_even_before_its_preview_is_ready(folder):
    app = Host(folder / "data.arrow")
    async with app.run_test() as pilot:
        await settle(pilot, "enter", "escape")
        await pilot.press("down", "enter")
        await settle(pilot)
        assert app.followed == [folder / "metrics.jsonl"]


async def test_a_pickle_opens_like_any_other_model(tmp_path):
    torch.save({"w": torch.ones(3)}, tmp_path / "m.pt")
    app = Host(tmp_path / "m.pt")
    async with app.run_test() as pilot:
        await settle(pilot)
        assert "3 parameters" in app.text


async def test_tensors_fold_and_can_be_searched(folder):
    app = Host(folder / "step_9.safetensors")
    async with app.run_test(size=(100, 24)) as pilot:
        await settle(pilot, "v", "tab")
        assert "up.weight" in app.page
        await settle(pilot, "down", "enter")
        assert "up.weight" not in app.page
        await settle(pilot, "slash", *"11 up")
        assert [line.split()[0] for line in app.page.splitlines()] == ["Tensor", "layers.11.mlp.up.weight"]
        await settle(pilot, "escape")
        assert "embed.weight" in app.page


async def test_marking_two_files_compares_them(folder):
    app = Host(folder / "step_9.safetensors")
    async with app.run_test(size=(100, 24)) as pilot:
        await settle(pilot, "m", "down", "m")
        assert "3 changed · 35 unchanged" in app.text
        app.pane.show_diff(folder / "data.arrow", folder / "model.gguf")
        await settle(pilot)
        assert "is a table" in app.text


async def test_a_large_file_is_scanned_on_request_with_progress_and_can_be_cancelled(folder, monkeypatch):
    release, scan = threading.Event(), loading.scan

    def held_scan(report, progress):
        progress.begin(2)
        progress.advance(1)
        release.wait(30)
        return scan(report, progress)

    monkeypatch.setitem(loading.SCANNED_UNASKED, "model", 0)
    monkeypatch.setattr(loading, "scan", held_scan)
    app = Host(folder / "step_10.safetensors")
    async with app.run_test(size=(100, 24)) as pilot:
        await settle(pilot)
        await pilot.press("s")
        while "50%" not in app.text:
            await pilot.pause(0.01)
        await pilot.press("escape")
        release.set()
        await settle(pilot)
        assert "values (not scanned)" in app.text
        await settle(pilot, "s")
        assert "has 1 NaN" in app.text


async def test_rows_page_in_and_the_outlier_threshold_moves(folder):
    app = Host(folder / "data.arrow")
    async with app.run_test(size=(100, 24)) as pilot:
        await settle(pilot, "v", "tab", "end", "end", "end")
        assert "1,199" in app.text
        await settle(pilot, "V", "V", "minus")
        assert "|z| > 2.5" in app.text


async def test_a_corrupt_file_is_one_line_in_the_panel(tmp_path):
    (tmp_path / "t.parquet").write_text("not parquet")
    app = Host(tmp_path / "t.parquet")
    async with app.run_test() as pilot:
        await settle(pilot)
        assert app.page.startswith("✖ t.parquet: is not a valid Parquet file")


@pytest.mark.parametrize("size", [(20, 1), (20, 5), (200, 56)])
async def test_every_page_draws_at_any_size(folder, size):
    app = Host(folder)
    async with app.run_test(size=size) as pilot:
        for name in ("adapter", "data.arrow", "model.gguf"):
            app.pane.reveal(folder / name)
            for _ in range(5):
                await settle(pilot)
                app.pane.action_turn(1)
                assert {cell_len(line) for line in app.text.split("\n")} == {size[0]}


async def test_without_colour_the_heat_map_uses_shades(folder, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    app = Host(folder / "adapter")
    async with app.run_test(size=(80, 20)) as pilot:
        await settle(pilot)
        assert set("░▒▓█") <= set(app.text)


@pytest.mark.parametrize("suffix", ["safetensors", "parquet", "txt"])
async def test_odd_text_is_shown_literally_and_breaks_no_layout(tmp_path, suffix):
    odd, path = "[bold]模型[/]\x1b[31m", tmp_path / f"[red]模\x1b.{suffix}"
    if suffix == "safetensors":
        write_safetensors(path, {odd: np.ones(2, "f4")}, {odd: odd})
    elif suffix == "parquet":
        pq.write_table(pa.table({odd: [odd], f"n{odd}": [1]}), path)
    else:
        path.write_text(odd)
    app = Host(path)
    async with app.run_test(size=(140, 40)) as pilot:
        for key in ("m", "v", "v", "v"):
            await settle(pilot, key)
            assert r"[bold]模型[/]\x1b[31m" in app.page
            assert app.text.count(r"[red]模\x1b.") == 3  # the tree, the title and the hint about the mark
            assert {cell_len(line) for line in app.text.split("\n")} == {140}
        svg = app.export_screenshot()
        assert ElementTree.fromstring(svg).tag.endswith("svg")
        assert "[bold]模型[/]" in html.unescape(svg)


@pytest.mark.parametrize(
    ("name", "keys", "size", "theme"),
    [
        pytest.param("step_10.safetensors", [], (150, 46), DARK, id="safetensors"),
        pytest.param("model.gguf", [], (80, 20), DARK, id="gguf"),
        pytest.param("adapter", [], (80, 20), LIGHT, id="adapter"),
        pytest.param("data.arrow", ["v", "v"], (150, 36), DARK, id="table"),
        pytest.param("step_9.safetensors", ["m", "down", "m"], (100, 34), LIGHT, id="diff"),
        pytest.param("model.pt", [], (80, 20), DARK, id="torch"),
    ],
)
def test_snapshot(snap_compare, folder, name, keys, size, theme):
    if name == "model.pt":
        torch.save({name: torch.from_numpy(values) for name, values in layered_weights().items()}, folder / name)
    assert snap_compare(Host(folder / name, theme), terminal_size=size, run_before=lambda pilot: settle(pilot, *keys))
