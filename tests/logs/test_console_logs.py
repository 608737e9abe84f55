import re
import subprocess
import sys

import pytest

from trainwatch_core.formats.base import ReadOptions
from trainwatch_core.formats.transcript import Transcript
from trainwatch_core.watch.config import Config
from watching import alarms, points, read_pieces, read_text, steps

# Each prints step {0} with loss {1}.
STYLES = {
    "assignments": "step={0} loss={1} lr=3e-4",
    "colons": "INFO:trainer:step: {0}, loss: {1}, lr: 3e-4",
    "nanoGPT": "iter {0}: loss {1}, time 87.85ms, mfu -100.00%",
    "speed run": "step:{0}/3000 train_loss:{1} train_time:27ms step_avg:nanms",
    "llm.c": "step {0:4}/9000 | loss {1} (+nanz)| norm 1.5 (-0.39z)| lr 8.57e-07 | 46.47 ms | 1134 tok/s",
    "Megatron": "3: [default0]: iteration {0:8}/ 900 | learning rate: 1.5E-04 | lm loss: {1}E+00 | loss scale: 1.0 |",
    "torchtitan": "[rank0]:2026-04-08 10:03:43,627 - INFO - \x1b[31mstep: {0}  \x1b[38;2;1;6;0mloss: {1}\x1b[39m",
    "timm": "Train: 0 [{0:4}/1251 (  0%)]  Loss:  {1} (6.9458)  Time: 13.661s,   74.96/s  LR: 1.000e-04",
    "MLX": "Iter {0}: Train loss {1}, Learning Rate 1.427e-05, It/sec 0.083, Peak mem 6.652 GB",
    "pipes": "| epoch   1 step {0:8} | 200 batches | lr 6.67e-05 | ms/batch 776.32 | loss  {1} | ppl  7366.806",
    "tutorial": "Epoch [1/5], Step [{0}/600], Loss: {1}",
    "MNIST": "Train Epoch: 1 [{0}/60000 (1%)]\tLoss: {1}",
    "MMEngine": "03/01 10:00:20 - mmengine - INFO - Epoch(train)  [1][{0:4}/700]  lr: 2e-02  eta: 3:12:44  loss: {1}",
    "DCGAN": "[0/5][{0}/1583]\tLoss_D: {1}\tLoss_G: 5.5",
    "kohya": "\rsteps:  10%|█ | {0}/100 [00:01<00:09,  9.1it/s, avr_loss={1}]",
    "torchtune": "\r1|{0}|Loss: {1}:  10%|█ | {0}/100 [00:01<00:09,  9.1it/s]",
    "a tensor": "node-1: step {0} loss tensor({1}, device='cuda:0', grad_fn=<NllLossBackward0>)",
    "a dictionary": "{{'step': {0}, 'loss': '{1}', 'epoch': 0.1}}",
    "a bar": "\rEpoch 0:  10%|█         | {0}/100 [00:01<00:09,  9.1it/s, loss={1}, v_num=0]",
}


@pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
def test_printed_styles(style):
    preamble = "loss_scale ........ 1.0\n    aux_loss: 0.01\nloss = 0\nmax_steps: 100, warmup steps 5\n"
    run = read_text(preamble + style.format(10, 2.5) + "\n" + style.format(20, 0.125) + "\nwandb: loss 9\n")
    assert (run.format, points(run, run.roles.loss), alarms(run)) == ("console", [(10, 2.5), (20, 0.125)], [])


def bar(done, total=50):
    return f"\r {2 * done}%|█   | {done}/{total} [00:01<00:09,  9.1it/s]"


def test_a_dictionary_takes_its_step_from_the_bar_that_is_redrawn_after_it():
    text = bar(7) + "\r   \r{'loss': 2.5, 'grad_norm': nan}\n" + bar(10) + "\n" + bar(3, 3) + "\x1b[A"
    text += (
        "\r  \r{'eval_loss': 3.0, 'epoch': 0.2}\n"
        + bar(10)
        + bar(19)
        + "\r \r{'loss': 1.5, 'grad_norm': 2}\n"
        + bar(20)
    )
    for pieces in ([text], list(text)):
        (run,) = read_pieces(pieces).runs
        assert (points(run), points(run, "eval_loss"), run.total_steps) == ([(10, 2.5), (20, 1.5)], [(10, 3)], 50)


def test_keras_keeps_one_row_an_epoch():
    text = "".join(
        f"Epoch {epoch}/9\n\r 1/2 [=>..] - ETA: 1s - loss: 7.0\b\b\r2/2 [====] - 0s 2ms/step - loss: 8.0\b\b"
        f"\r2/2 [====] - 5s 3ms/step - loss: {1 / epoch} - val_loss: 0.75\n"
        for epoch in (1, 2)
    )
    run = read_text(text + "Epoch 00002: early stopping\n5/5 [====] - 1s 3ms/step - loss: 9.0\n")
    assert (points(run), steps(run, "val_loss")) == ([(1, 1), (2, 0.5)], [1, 2])


def test_evaluation_lines_that_use_the_same_key():
    run = read_text(
        "Train: 0 [ 9/10 (100%)]  Loss: 2.0 (2.1)\nTest: [ 0/48]  Loss: 9.0 (9.0)\nTest: [48/48]  Loss: 8.0 (3.0)\n"
        "Train: 1 [ 0/10 (0%)]  Loss: 1.9 (1.9)\n"
    )
    assert (points(run, "Loss"), points(run, "val/Loss"), run.alerts) == ([(9, 2), (10, 1.9)], [(9, 3)], ())


def test_ranks_that_print_a_placeholder_are_left_out():
    losses = {1: 9.0, 2: 8.0, 3: 7.5}
    text = "".join(
        f"[rank{rank}]:step: {step}  loss: {loss if rank == 2 else -4.0}\n"
        for step, loss in losses.items()
        for rank in (0, 2, 1)
    )
    assert points(read_text(text)) == list(losses.items())


def test_a_pattern_reads_the_rest():
    config = Config(reading=ReadOptions(pattern=re.compile(r"#(?P<step>\d+) L(?P<loss>\S+)")))
    assert points(read_text("#1 L2.5\nstep 7 loss 3\n#2 L1.5\n", config)) == [(1, 2.5), (2, 1.5)]


TRAINING = "step 1 loss 2.5\nstep 2 loss 2.4\n"


def traceback_of(statement):
    return subprocess.run([sys.executable, "-c", statement], capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (traceback_of("raise ValueError('bad batch')"), "ValueError: bad batch"),
        ("[rank1]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n", "CUDA out of memory"),
        ("[E ProcessGroupNCCL.cpp:616] Watchdog caught collective operation timeout: WorkNCCL\n", "Watchdog caught"),
        (
            "Traceback (most recent call last):\n  File x\ntorch.errors.ChildFailedError: \n"
            "Root Cause (first observed failure):\n  rank : 0 (local_rank: 0)\n"
            "  traceback : Signal 9 (SIGKILL) received by PID 9\n",
            "Signal 9 (SIGKILL)",
        ),
    ],
    ids=["exception", "memory", "NCCL", "torchrun"],
)
def test_a_crash_quotes_its_cause(ending, cause):
    run = read_text(TRAINING + ending)
    (alert,) = run.alerts
    assert (run.state, alert.kind, alert.severity, alert.step) == ("crashed", "crash", "critical", 2)
    assert cause in alert.message
    assert cause in run.transcript.line(alert.line)


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        (traceback_of("raise KeyboardInterrupt"), "interrupted"),
        (
            "evalslurmstepd: error: *** JOB 1 ON n CANCELLED AT 2026-10-10T00:43:56 DUE TO TIME LIMIT ***\n",
            "time limit",
        ),
    ],
)
def test_a_stop_is_no_crash_whatever_follows(ending, reason):
    run = read_text(TRAINING + ending + traceback_of("raise RuntimeError('worker died')"))
    assert (run.state, run.alerts) == ("stopped", ())
    assert reason in run.stop_reason


def test_a_traceback_that_training_survives_is_only_a_note():
    run = read_text(TRAINING + traceback_of("raise OSError('upload failed')") + "step 3 loss 2.3\n")
    assert (run.verdict, [alert.severity for alert in run.alerts]) == ("ok", ["info"])


def test_an_alert_knows_its_line():
    run = read_text("hello\r\n" + TRAINING + "step 3 loss nan\nbye\n")
    assert run.transcript.line(run.alerts[0].line) == "step 3 loss nan"


def test_a_transcript_shows_what_a_terminal_would():
    transcript, text = Transcript(), "".join(f"old\r\x1b[1mline {number}\x1b[0m\n" for number in range(20_000)).encode()
    for start in range(0, len(text), 9_999):
        transcript.append(text[start : start + 9_999])
    assert transcript.line_count == 20_000
    assert all(transcript.line(number) == f"line {number}" for number in range(0, 20_000, 7))


def test_lightning_draws_its_bar_twice_a_step_and_resets_it_each_epoch():
    text, figures, losses = "", "", iter([5.0, 4.0, 4.0, 3.0, 2.0, 1.0])

    def drawn(epoch, done):
        return f"\rEpoch {epoch}: {33 * done}%|█ | {done}/3 [00:00<00:00, 9.1it/s{figures}]"

    for epoch in (0, 1):
        text += drawn(max(0, epoch - 1), 0) + drawn(epoch, 0)
        for done in (1, 2, 3):
            text += drawn(epoch, done)
            figures = f", v_num=0, train_loss_step={next(losses)}" + ", val_loss=7.0" * epoch
            text += drawn(epoch, done)
        figures += ", val_loss=7.0" * (not epoch)
        text += drawn(epoch, 3)
    run = read_text(text + "\n")
    assert points(run, "train_loss_step") == [(1, 5), (2, 4), (3, 4), (4, 3), (5, 2), (6, 1)]
    assert (points(run, "val_loss"), run.alerts) == ([(3, 7)], ())


@pytest.mark.parametrize(
    "ending",
    [
        "Killed\n",
        "srun: error: n1: task 0: Out Of Memory\n",
        "Loss is nan, stopping training\n",
        "Traceback (most recent call last):\n  File x\nsocket.timeout: timed out\n",
    ],
)
def test_other_ways_to_die(ending):
    assert read_text(TRAINING + ending).state == "crashed"


def test_buffered_rows_after_a_fatal_error_do_not_clear_it():
    assert (
        read_text(TRAINING + "RuntimeError: CUDA error: an illegal memory access\nstep 3 loss 2.3\n").health
        == "warning"
    )


def test_digits_glued_to_a_clock_are_no_figure():
    (run,) = read_pieces([f"10:00:0{step}123 step {step} loss 2.{step}\n" for step in (1, 2, 3)]).runs
    assert (list(run.metrics), points(run)) == (["loss"], [(1, 2.1), (2, 2.2), (3, 2.3)])
