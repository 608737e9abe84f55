import argparse
import json
import math
import random
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
from weight_files import cut, layered_weights, write_gguf, write_safetensors, write_sharded

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.inspection.checkpoints.finding import Checkpoint
from trainwatch_core.inspection.checkpoints.soundness import examine
from trainwatch_core.inspection.diff import compare_files
from trainwatch_core.inspection.readers import inspect
from trainwatch_core.inspection.scan import scan
from trainwatch_core.inspection.tensors import CHUNK


def test_every_kind_of_difference_is_listed_with_the_largest_change_first(tmp_path):
    ones, nan = np.ones(4, "f4"), np.array([1, np.nan], "f4")
    before = {
        "gone": ones,
        "grown": ones,
        "same": nan,
        "little": ones,
        "much": ones,
        "woke": 0 * ones,
        "died": ones[:2],
    }
    after = {"new": ones, "grown": np.ones(5, "f4"), "same": nan, "little": 1.25 * ones, "much": 3 * ones}
    after |= {"woke": ones, "died": nan}
    result = compare_files(
        write_safetensors(tmp_path / "a.safetensors", before), write_safetensors(tmp_path / "b.safetensors", after)
    )
    described = result.to_json()
    assert (described["added"], described["removed"], described["unchanged"]) == (["new"], ["gone"], ("same",))
    assert described["reshaped"] == [{"name": "grown", "before": (4,), "after": (5,)}]
    assert [change.name for change in result.changed] == ["died", "woke", "much", "little"]
    assert [c.relative_change for c in result.changed] == pytest.approx([math.nan, math.inf, 2, 0.25], nan_ok=True)


def test_dtype_sharding_and_format_are_no_difference(tmp_path):
    weights = layered_weights() | {"long": np.random.default_rng(0).normal(size=2 * CHUNK + 32)}
    narrow = {name: values.astype(ml_dtypes.bfloat16) for name, values in weights.items()}
    wide = {name: values.astype(np.float32) for name, values in narrow.items()}
    torch.save({name: torch.from_numpy(values).bfloat16() for name, values in wide.items()}, tmp_path / "m.pt")
    before = write_safetensors(tmp_path / "m.safetensors", narrow)
    for after in (write_sharded(tmp_path / "sharded", wide), write_gguf(tmp_path / "m.gguf", wide), tmp_path / "m.pt"):
        result = compare_files(before, after)
        assert (result.differs, len(result.unchanged)) == (False, len(weights))


def test_an_incomplete_model_is_not_compared(tmp_path):
    with pytest.raises(TrainwatchError, match=r"b\.safetensors: is truncated"):
        compare_files(
            write_safetensors(tmp_path / "a.safetensors"), cut(write_safetensors(tmp_path / "b.safetensors"), 4)
        )


def test_a_training_checkpoint_counts_only_its_weights_and_tied_ones_once(tmp_path):
    tied = torch.arange(6.0).reshape(2, 3).T
    state = {"state_dict": {"embed": tied, "head": tied, "steps": torch.tensor(3)}, "global_step": 7}
    state |= {"optimizer": [{"exp_avg": torch.ones(9)}], "best": torch.tensor(math.inf)}
    torch.save(state, tmp_path / "last.CKPT")
    report = scan(inspect(tmp_path / "last.CKPT"))
    assert (report.kind, report.parameter_count, report.problems) == ("torch", 7, ())
    assert (report.metadata["global_step"], report.tensors[0].stats.mean) == (7, 2.5)


def test_a_pickle_is_read_without_torch_whatever_objects_it_holds(tmp_path):
    torch.save({"args": argparse.Namespace(lr=0.5), "model": {"w": torch.ones(2, 3)}}, tmp_path / "modèle.pt")
    script = "import sys; sys.modules['torch'] = None; from trainwatch_tui import cli; cli.main(sys.argv[1:])"
    printed = subprocess.check_output([sys.executable, "-c", script, "inspect", tmp_path / "modèle.pt", "--json"])
    report = json.loads(printed)
    assert (report["parameter_count"], report["metadata"]) == (6, {"args.lr": 0.5})


def test_a_view_is_compared_in_the_order_of_its_values(tmp_path):
    stored = torch.arange(24.0).reshape(4, 6)
    views = {"transposed": stored.T, "sliced": stored[1:, ::2], "expanded": stored[:1].expand(3, 6)}
    torch.save(views, tmp_path / "m.pt")
    copies = write_safetensors(tmp_path / "m.safetensors", {k: v.contiguous().numpy() for k, v in views.items()})
    assert len(compare_files(tmp_path / "m.pt", copies).unchanged) == 3


def trained_once():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.LayerNorm(4))
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(5, 3)).sum().backward()
    optimizer.step()
    return model, optimizer


def test_an_optimizer_holds_no_parameters_under_any_name(tmp_path):
    model, optimizer = trained_once()
    torch.save(optimizer.state_dict(), tmp_path / "adam.pt")
    torch.save({"generator": model.state_dict(), "g_opt": optimizer.state_dict()}, tmp_path / "gan.pt")
    torch.save({"cpu": torch.get_rng_state()}, tmp_path / "rng_state.pth")
    assert [inspect(tmp_path / name).parameter_count for name in ("adam.pt", "gan.pt", "rng_state.pth")] == [0, 24, 0]


@pytest.mark.filterwarnings("ignore")
def test_what_torch_rejects_as_damaged_is_never_clean(tmp_path):
    model, optimizer = trained_once()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, path := tmp_path / "step_1.pt")
    whole, chance, rejected = path.read_bytes(), random.Random(0), 0
    for _ in range(400):
        damaged, place = bytearray(whole), chance.randrange(len(whole) - 8)
        new = chance.choice([bytes([whole[place] ^ 1 << chance.randrange(8)]), bytes(8), chance.randbytes(4)])
        damaged[place : place + len(new)] = new
        path.write_bytes(damaged)
        try:
            torch.load(path, weights_only=True)
        except Exception:
            rejected += 1
            assert examine(Checkpoint(1, path)).state != "clean", (place, new)
    assert rejected > 100
