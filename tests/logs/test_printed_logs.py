"""Whole logs, in the manner of well-known trainers. Each is read at once, a line at a time, and in odd pieces."""

import pytest

from watching import points, read_pieces, steps


def loss_at(step):
    return round(1 + 30 / (step + 10), 4)


def curve(at):
    return [(step, loss_at(step)) for step in at]


def read_printed(text):
    data = text.encode()
    splits = [data], data.splitlines(keepends=True), [data[start : start + 997] for start in range(0, len(data), 997)]
    runs = [run for pieces in splits for run in read_pieces(pieces).runs]
    first, *others = ({name: points(run, name) for name in run.metrics} for run in runs)
    assert others == [first, first]
    return runs[0]


def doubts(run):
    return " ".join(run.to_json()["doubts"])


def bar(done, total, description="", figures=""):
    return f"\r{description}{100 * done // total:3}%|███   | {done}/{total} [00:01<00:09,  9.1it/s{figures}]"


def test_composer_counts_batches_above_a_block_of_other_counters():
    text = "".join(
        f"[batch={step}/50]:\n"
        f"\t Train time/batch: {step - 1}\n"
        f"\t Train time/batch_in_epoch: {step - 1}\n"
        f"\t Train time/token: {4096 * (step - 1)}\n"
        f"\t Train time/token_in_epoch: {4096 * (step - 1)}\n"
        f"\t Train metrics/train/Perplexity: {100 / step:.2f}\n"
        f"\t Train loss/train/total: {loss_at(step)}\n"
        f"\t Train throughput/tokens_per_sec: {900 + step}.5\n"
        for step in range(1, 13)
    )
    run = read_printed(text)
    assert (points(run, run.roles.loss), run.total_steps, doubts(run)) == (curve(range(1, 13)), 50, "")
    assert [steps(run, name) for name in run.metrics] == [list(range(1, 13))] * 3


def test_a_count_of_tokens_is_not_the_step():
    run = read_printed("".join(f"tokens {8192 * row} | loss {loss_at(row)}\n" for row in range(1, 9)))
    assert points(run) == curve(range(1, 9))
    assert "reports are counted" in doubts(run)


def test_a_heading_gives_the_step_though_another_number_counts_up():
    run = read_printed("".join(f"[batch={step}/50]\nframes {64 * step} loss {loss_at(step)}\n" for step in range(1, 9)))
    assert (points(run), doubts(run)) == (curve(range(1, 9)), "")


@pytest.mark.parametrize(
    ("before", "after_evaluation"),
    [("", ""), (bar(0, 90) + bar(88, 90) + "\n", ""), ("", "".join(bar(done, 90) for done in (0, 45, 89)) + "\n")],
    ids=["no bar", "the bar of a tokenizer", "the bar of an evaluation"],
)
def test_hugging_face_without_its_bar_has_its_reports_numbered(before, after_evaluation):
    text = before
    for row in range(1, 11):
        text += f"{{'loss': {loss_at(row)}, 'grad_norm': 1.5, 'epoch': {(row - 1) / 8}, 'num_tokens': {900 * row}}}\n"
        if row % 4 == 0:
            text += f"{{'eval_loss': 2.5, 'eval_runtime': 3.1, 'epoch': {(row - 1) / 8}}}\n" + after_evaluation
    run = read_printed(text)
    assert (points(run), steps(run, "eval_loss")) == (curve(range(1, 11)), [4, 8])
    assert "reports are counted" in doubts(run)


def test_hugging_face_under_sbatch_prints_its_reports_in_bursts():
    text, buffered = bar(0, 40), ""
    for step in range(1, 41):
        text += bar(step, 40)
        if step % 5 == 0:
            text += "\r      \r" + bar(step, 40)
            buffered += f"{{'loss': {loss_at(step)}, 'learning_rate': 0.001, 'epoch': {step / 40}}}\n"
    run = read_printed(text + "\n" + buffered)
    assert (points(run), run.total_steps, doubts(run)) == (curve(range(5, 41, 5)), 40, "")


def test_a_model_and_settings_that_are_printed_at_each_start_are_no_metrics():
    def attempt(last, rate):
        text = (
            f"Settings:\n  warmup_ratio: 0.03\n  learning_rate: {rate}\n  loss_alpha: 0.5\n  SIZE: [512, 512]\nNet(\n"
        )
        for width in (64, 128, 256):
            text += f"  (norm): LayerNorm(({width},), eps=1e-05)\n  (drop): Dropout(p=0.{width}, inplace=False)\n"
        return text + ")\n" + "".join(f"step {step} | loss {loss_at(step)}\n" for step in range(1, last))

    run = read_printed(attempt(4, 0.1) + attempt(9, 0.01) + attempt(15, 0.001) + attempt(20, 0.001))
    assert (list(run.metrics), len(run.loss)) == (["loss"], 3 + 8 + 14 + 19)


def test_a_list_of_variables_is_no_run():
    text = "Writing example 500 of 900\n  name = crf_loss/weights:0, shape = (10, 10)\n" * 2
    run = read_printed(text + "".join(f"loss = {loss_at(row)}\n" for row in range(1, 6)))
    assert (list(run.metrics), points(run)) == (["loss"], curve(range(1, 6)))


def test_numbers_in_generated_text_are_no_metrics():
    text = ""
    for step in range(1, 21):
        text += (
            f"step {step} | loss {loss_at(step)}\n"
            f"Question: Ann has {step} pens and she sells half of them. What is the price of the rest?\n"
            f"Step 1: Find the price\nPrice per pen: {step}.25\nx = {step / 4}\n"
            f"Step 2: cost = {step}.5\nTotal cost: {3 * step}.75\n"
            f"So the answer is {step}.5\n"
            + f"We know that {step}.5 is the loss of the shop, and that it is 3.5 more than the rest. " * 40
            + f"\nreward: {step / 20}\n"
        )
    run = read_printed(text)
    assert (sorted(run.metrics), run.alerts) == (["loss", "reward"], ())
    assert (points(run), steps(run, "reward")) == (curve(range(1, 21)), list(range(1, 21)))


def test_a_sample_may_follow_the_figures_on_their_line():
    samples = [f"{name} said that the cat is on the mat and that it has {len(name)}.5 lives" for name in ("Al", "Bob")]
    run = read_printed("".join(f"step {n} | loss {loss_at(n)} | sample: {samples[n % 2]}\n" for n in range(1, 9)))
    assert (list(run.metrics), points(run)) == (["loss"], curve(range(1, 9)))


def test_ultralytics_prints_two_tables_of_one_width_in_turn():
    text = ""
    for epoch in range(1, 7):
        text += "\n      Epoch    GPU_mem   box_loss   cls_loss   dfl_loss  Instances       Size\n"
        row = f"        {epoch}/6       2.4G     {loss_at(4 * epoch)}      1.512      1.204         37        640: "
        text += bar(4, 4, row) + "\n"
        text += bar(2, 2, "           Class     Images  Instances      Box(P          R      mAP50  mAP50-95): ") + "\n"
        text += f"             all        128        929      0.611      0.532      0.{epoch}      0.417\n"
    run = read_printed(text)
    assert points(run, "box_loss") == curve(range(4, 25, 4))
    assert points(run, "val/mAP50") == [(4 * epoch, epoch / 10) for epoch in range(1, 7)]
    assert "val/box_loss" not in run.metrics
    assert [bool(run.transcript.marks_in(run.transcript.line(line))) for line in (1, 2, 4)] == [False, True, True]


def test_rows_that_look_alike_go_under_the_header_above_them():
    text = "".join(
        f"step    loss    lr\n{step}    {loss_at(step)}    0.001\n"
        f"step    val_acc    val_f1\n{step}    0.{step}    0.25\n"
        for step in range(1, 8)
    )
    run = read_printed(text)
    assert (points(run), points(run, "val_acc")) == (curve(range(1, 8)), [(step, step / 10) for step in range(1, 8)])


def test_fastai_prints_its_header_once():
    text = "epoch     train_loss  valid_loss  accuracy  time    \n"
    text += "".join(f"{epoch}         {loss_at(epoch)}    2.5    0.{epoch + 1}    00:41     \n" for epoch in range(6))
    run = read_printed(text)
    assert (points(run, "train_loss"), steps(run, "accuracy")) == (curve(range(6)), list(range(6)))


def test_stable_baselines_prints_boxes():
    rule = "-" * 34 + "\n"
    text = "".join(
        f"{rule}| rollout/           |           |\n|    ep_rew_mean     | {step / 64} |\n"
        f"| time/              |           |\n|    iterations      | {step // 64} |\n"
        f"|    total_timesteps | {step} |\n| train/             |           |\n"
        f"|    loss            | {loss_at(step)} |\n{rule}"
        for step in range(64, 513, 64)
    )
    run = read_printed(text)
    assert points(run, "train/loss") == curve(range(64, 513, 64))
    assert points(run, "rollout/ep_rew_mean") == [(64 * turn, turn) for turn in range(1, 9)]


def test_an_evaluation_loop_whose_batches_take_two_lines_gives_one_point():
    text = ""
    for epoch in range(3):
        for batch in range(0, 30, 10):
            text += f"Epoch: [{epoch}][{batch}/30]\tLoss {loss_at(30 * epoch + batch)} (2.5)\n"
            text += f"Prec@1 {batch + epoch}.5 (20.5)\n"
        for batch in range(0, 25, 10):
            text += f"Test: [{batch}/25]\tLoss 9.{batch} (2.{batch})\nPrec@1 99.{batch} (7{epoch}.{batch})\n"
    run = read_printed(text)
    assert points(run, "Loss") == curve(range(0, 90, 10))
    assert points(run, "val/Loss") == [(20, 2.2), (50, 2.2), (80, 2.2)]
    assert points(run, "val/Prec@1") == [(20, 70.2), (50, 71.2), (80, 72.2)]
    assert steps(run, "Prec@1") == list(range(0, 90, 10))


def test_results_under_an_evaluation_heading():
    text = ""
    for step in range(1, 13):
        text += f"INFO:main:Step {step}/12 | Loss: {loss_at(step)} | Accuracy: 0.5\n"
        if step % 4 == 0:
            text += f"INFO:main:Evaluation results:\nINFO:main:  Loss: 3.{step}\nINFO:main:  Accuracy: 0.{step}\n"
    run = read_printed(text)
    assert sorted(run.metrics) == ["Accuracy", "Loss", "val/Accuracy", "val/Loss"]
    assert (points(run, "Loss"), points(run, "val/Loss")) == (curve(range(1, 13)), [(4, 3.4), (8, 3.8), (12, 3.12)])


def test_training_goes_on_after_an_evaluation_that_names_its_loss():
    evaluation = "Evaluating...\nval loss: 2.5\n"
    run = read_printed("".join(f"loss: {loss_at(row)}\n" + evaluation * (row % 3 == 0) for row in range(1, 10)))
    assert (points(run), steps(run, "val loss")) == (curve(range(1, 10)), [3, 6, 9])


def test_verl_adds_a_key_to_one_report():
    lengths = " - ".join(f"global_seqlen/{name}:2048" for name in ("min", "max", "diff", "low", "high"))
    text = "".join(
        f"\x1b[36m(TaskRunner pid=7)\x1b[0m step:{step} - {lengths} - actor/pg_loss:{loss_at(step)}"
        + " - timing_s/save_checkpoint:3.5" * (step == 5)
        + "\n"
        for step in range(1, 9)
    )
    assert points(read_printed(text), "actor/pg_loss") == curve(range(1, 9))


def test_mxnet_has_no_loss_and_its_time_cost_is_none():
    text = ""
    for epoch in range(4):
        for batch in (20, 40, 60):
            text += f"Epoch[{epoch}] Batch [{batch}]\tSpeed: 36.5 samples/sec\taccuracy=0.{epoch}{batch}\n"
        text += f"Epoch[{epoch}] Time cost=104.{epoch}\n"
    run = read_printed("step 0 reward 0.5\n" + text)
    assert run.roles.loss is None


def test_fairseq_prints_updates_epoch_means_and_validation():
    text = ""
    for epoch in (1, 2, 3):
        for place in (10, 20, 30):
            step = 30 * (epoch - 1) + place
            text += f"2026-01-05 10:0{epoch}:{place} | INFO | train_inner | epoch 00{epoch}:  {place} / 30 "
            text += f"loss={loss_at(step)}, wps=900.5, num_updates={step}, lr=0.0005, gnorm=1.25\n"
        text += (
            f"2026-01-05 10:0{epoch}:40 | INFO | valid | epoch 00{epoch} | valid on 'valid' subset | loss 3.{epoch}\n"
        )
        text += f"2026-01-05 10:0{epoch}:50 | INFO | train | epoch 00{epoch} | loss 2.{epoch} | wps 900.5\n"
    run = read_printed(text)
    assert (points(run), points(run, "val/loss")) == (curve(range(10, 91, 10)), [(30, 3.1), (60, 3.2), (90, 3.3)])
    assert (steps(run, "summary/loss"), run.roles.grad_norm) == ([30, 60, 90], "gnorm")


def test_nanogpt_resumes_from_a_checkpoint():
    def attempt(first, last):
        text = "tokens per iteration will be: 16,384\nnumber of parameters: 10.65M\n"
        for step in range(first, last, 10):
            text += f"step {step}: train loss 2.5, val loss 2.75\nsaving checkpoint to out\n" * (step % 50 == 0)
            text += f"iter {step}: loss {loss_at(step)}, time 31.25ms, mfu 11.50%\n"
        return text

    run = read_printed(attempt(0, 130) + attempt(100, 200))
    assert points(run) == curve([*range(0, 130, 10), *range(100, 200, 10)])
    assert [alert.kind for alert in run.alerts] == ["restart"]


def test_an_unknown_word_for_the_step_is_a_guess():
    run = read_printed("".join(f"Época {1 + n // 4}, lote {10 * (n % 4 + 1)}: loss {loss_at(n)}\n" for n in range(12)))
    assert steps(run) == list(range(10, 121, 10))
    assert "'lote' counts up" in doubts(run)


def test_a_logger_that_names_its_caller_and_settings_that_change_at_a_resume():
    text = ""
    for step in range(1, 13):
        prefix = f"2026-01-05 10:00:{step:02}.250 | INFO     | __main__:fit:20 - "
        text += f"{prefix}PPOConfig(gamma=0.9{step}, lr=0.00{step})\n" * (step % 3 == 1)
        text += f"{prefix}Step {step}, avg loss so far is {loss_at(step)}\n"
    run = read_printed(text)
    assert (list(run.metrics), points(run, "avg loss so far")) == (["avg loss so far"], curve(range(1, 13)))
