import json
import threading

import ml_dtypes
import numpy as np
import pytest
from weight_files import codes, cut, layered_weights, write_safetensors, write_sharded

from trainwatch_core.common.errors import TrainwatchError
from trainwatch_core.inspection.progress import Cancelled, Progress
from trainwatch_core.inspection.readers import inspect
from trainwatch_core.inspection.scan import scan
from trainwatch_core.inspection.statistics import BINS, statistics_of
from trainwatch_core.inspection.tensors import CHUNK


def write_raw(path, dtype, shape, data):
    header = json.dumps({"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)
    return path


def test_the_header_gives_counts_metadata_and_a_tree_in_natural_order(tmp_path):
    weights = layered_weights(layers=11)
    report = inspect(write_safetensors(tmp_path / "M.SafeTensors", weights, {"format": "pt"}))
    assert report.parameter_count == sum(values.size for values in weights.values())
    assert (report.metadata, report.problems) == ({"format": "pt"}, ())
    layers = report.tree.children[1]
    assert [child.label for child in layers.children] == [str(layer) for layer in range(11)]
    assert (layers.tensor_count, layers.parameters) == (33, 11 * 128 * 32)


@pytest.mark.parametrize("size", [100, 2 * CHUNK + 7])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("BF16", ml_dtypes.bfloat16),
        ("F8_E4M3", ml_dtypes.float8_e4m3fn),
        ("F8_E5M2", ml_dtypes.float8_e5m2),
        ("F16", np.float16),
        ("F32", np.float32),
        ("F64", np.float64),
        ("I8", np.int8),
        ("I64", np.int64),
    ],
)
def test_statistics_match_numpy_in_double_precision(tmp_path, name, dtype, size):
    values = np.random.default_rng(0).normal(3, 5, size).astype(dtype)
    stats = scan(inspect(write_raw(tmp_path / "m.safetensors", name, [size], values.tobytes()))).tensors[0].stats
    exact = values.astype(np.float64)
    assert (stats.min, stats.max, stats.zeros) == (exact.min(), exact.max(), (exact == 0).sum())
    assert (stats.mean, stats.std) == pytest.approx((exact.mean(), exact.std()), rel=1e-10)
    assert sum(stats.histogram) == size
    if name in ("F32", "F64"):
        assert stats.histogram == pytest.approx(np.histogram(exact, BINS)[0], rel=0.02, abs=3)


def test_four_bit_floats_are_unpacked(tmp_path):
    stats = scan(inspect(write_raw(tmp_path / "m.safetensors", "F4", [4], bytes([0x72, 0xF0])))).tensors[0].stats
    assert (stats.min, stats.max, stats.mean, stats.zeros) == (-6, 6, 0.25, 1)


def test_a_tiny_spread_around_a_large_mean_survives_many_chunks():
    chunks = [1e9 + np.random.default_rng(seed).normal(0, 1e-3, 100) for seed in range(200)]
    stats = statistics_of(chunks)
    assert stats.std == pytest.approx(np.concatenate(chunks).std(), rel=1e-4)
    assert sum(stats.histogram) == 20_000


def test_the_widest_finite_range_still_has_a_histogram():
    assert sum(statistics_of([np.array([-1.7e308, 0, 1.7e308])]).histogram) == 3


def test_nonfinite_zero_and_empty_weights_are_problems(tmp_path):
    weights = {
        "broken.weight": np.array([[1, np.nan], [np.inf, 3]], np.float32),
        "dead.weight": np.zeros((2, 2), np.float32),
        "dead.bias": np.zeros(2, np.float32),
        "gone.weight": np.zeros(0, np.float32),
        "causal_mask": np.array([0, -np.inf], np.float32),
        "scalar": np.array(2.0, np.float32),
    }
    report = scan(inspect(write_safetensors(tmp_path / "m.safetensors", weights)))
    assert {(p.severity, p.code, p.subject) for p in report.problems} == {
        ("error", "nonfinite", "broken.weight"),
        ("warning", "all_zero", "dead.weight"),
        ("error", "empty_tensor", "gone.weight"),
        ("info", "nonfinite", "causal_mask"),
    }
    stats = report.tensors[0].stats
    assert (stats.nan, stats.inf, stats.mean) == (1, 1, 2)


def test_a_truncated_file_still_lists_its_tensors(tmp_path):
    report = scan(inspect(cut(write_safetensors(tmp_path / "m.safetensors"), 10)))
    assert codes(report) == [("error", "truncated")]
    assert [tensor.stats is None for tensor in report.tensors].count(True) == 1


def test_a_file_truncated_during_a_scan_is_a_problem(tmp_path):
    path = write_safetensors(tmp_path / "m.safetensors", {"w": np.ones(4 * CHUNK, np.float32)})
    report = scan(inspect(path), Progress(listener=lambda share: path.write_bytes(b"")))
    assert codes(report) == [("error", "truncated"), ("warning", "changed")]


def test_a_scan_can_be_cancelled(tmp_path):
    cancel, heard = threading.Event(), []
    report = inspect(write_safetensors(tmp_path / "m.safetensors"))
    with pytest.raises(Cancelled):
        scan(report, Progress(cancel, lambda share: (heard.append(share), cancel.set())))
    assert len(heard) == 1


def test_a_git_lfs_pointer_is_named(tmp_path):
    path = tmp_path / "m.safetensors"
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 269060552\n")
    (problem,) = inspect(path).problems
    assert problem.code == "lfs_pointer"
    assert "269.1 MB" in problem.message


@pytest.mark.parametrize(("dtype", "shape", "data"), [("F32", [3], b"1234"), ("F99", [1], b"1"), ("U8", "x", b"1")])
def test_what_the_library_refuses_is_corrupt(tmp_path, dtype, shape, data):
    with pytest.raises(TrainwatchError, match="not a valid safetensors file"):
        inspect(write_raw(tmp_path / "m.safetensors", dtype, shape, data))


def test_shards_are_one_model_with_or_without_their_index(tmp_path):
    whole = inspect(write_safetensors(tmp_path / "whole.safetensors"))
    folder = write_sharded(tmp_path / "sharded", layered_weights())
    write_safetensors(folder / "stray.safetensors", {"stray": np.ones(1)})
    assert inspect(folder).tensors == inspect(folder / "model.safetensors.index.json").tensors == whole.tensors
    (folder / "model.safetensors.index.json").unlink()
    (folder / "stray.safetensors").unlink()
    assert inspect(folder).tensors == whole.tensors


def test_a_missing_shard_is_named_and_its_tensors_still_counted(tmp_path):
    folder = write_sharded(tmp_path, layered_weights())
    (folder / "model-00002-of-00002.safetensors").unlink()
    report = inspect(folder)
    assert [(p.code, p.subject) for p in report.problems] == [("missing_shard", "model-00002-of-00002.safetensors")]
    assert len(report.tensors) == len(layered_weights())


GPTQ = {"qweight": ((8, 32), "i4"), "qzeros": ((2, 4), "i4"), "scales": ((2, 32), "f2"), "g_idx": ((64,), "i4")}
AWQ = {"qweight": ((64, 4), "i4"), "qzeros": ((2, 4), "i4"), "scales": ((2, 32), "f2")}
BNB = {
    "weight": ((1024, 1), "u1"),
    "weight.absmax": ((32,), "f4"),
    "weight.quant_state.bitsandbytes__nf4": ((9,), "u1"),
}
MXFP4 = {"up_blocks": ((32, 2, 16), "u1"), "up_scales": ((32, 2), "u1")}
MLX = {"weight": ((32, 16), "u4"), "scales": ((32, 1), "f2"), "biases": ((32, 1), "f2")}
COMPRESSED = {"weight_packed": ((32, 8), "i4"), "weight_scale": ((32, 1), "f2"), "weight_shape": ((2,), "i8")}


@pytest.mark.parametrize(
    ("layout", "config"),
    [
        (GPTQ, {}),
        (AWQ, {}),
        (BNB, {}),
        (MXFP4, {}),
        (MLX, {"quantization": {"bits": 4, "proj": {"bits": 8}}}),
        ({"weight": ((32, 32), "i1"), "scale": ((32, 2), "u1")}, {}),  # FP4 in int8
        (
            {"weight": ((8, 64), "u1"), "weight_scale": ((1,), "f2")},
            {"quantization_config": {"quant_method": "bitnet"}},
        ),
        ({"weight": ((32, 64), "i1"), "weight_scale": ((32, 1), "f2")}, {}),
        (COMPRESSED, {"quantization_config": {"config_groups": {"group_0": {"weights": {"num_bits": 4}}}}}),
    ],
)
def test_a_packed_matrix_counts_its_true_parameters(tmp_path, layout, config):
    write_safetensors(tmp_path / "model.safetensors", {f"proj.{name}": np.ones(*spec) for name, spec in layout.items()})
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert inspect(tmp_path).parameter_count == 64 * 32


def test_each_group_of_compressed_tensors_has_its_own_width(tmp_path):
    weights = {"a.weight_packed": np.ones((32, 8), "i4"), "b.weight_packed": np.ones((32, 16), "i4")}
    write_safetensors(tmp_path / "model.safetensors", weights | {f"{m}.weight_shape": np.array([32, 64]) for m in "ab"})
    report = inspect(tmp_path)
    assert (report.parameter_count, dict(report.facts)["Quantised"]) == (2 * 32 * 64, "4/8-bit")


@pytest.mark.parametrize("layout", [MLX, {"W_q": ((32, 16), "u1")}, {"weight": ((8, 64), "u1")}])
def test_packing_of_unknown_width_is_not_guessed(tmp_path, layout):
    weights = {f"proj.{name}": np.ones(*spec) for name, spec in layout.items()}
    report = inspect(write_safetensors(tmp_path / "m.safetensors", weights))
    assert (codes(report), report.to_json()["parameter_count"]) == ([("warning", "unknown_packing")], None)


def test_threads_change_no_figure(tmp_path):
    report = inspect(write_safetensors(tmp_path / "m.safetensors"))
    assert scan(report, threads=3) == scan(report)


def test_a_folder_of_several_models_is_not_one(tmp_path):
    write_safetensors(tmp_path / "step_1.safetensors")
    assert len(inspect(tmp_path).tensors) == len(layered_weights())
    write_safetensors(tmp_path / "step_2.safetensors")
    with pytest.raises(TrainwatchError, match="one model"):
        inspect(tmp_path)
