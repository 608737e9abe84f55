"""Run by torchrun for test_recorder_ranks.py. Each rank also logs the true norm, found with no Recorder involved."""

import os
import sys
import time

import torch
import torch.distributed as dist
from recorded import true_norm
from torch import nn
from torch.distributed.fsdp import fully_shard

from trainwatch_core import Recorder
from trainwatch_core.recording.instruments import Instruments
from trainwatch_core.recording.journal import Journal

STEPS, DELAY = 6, 0.2


def new_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))


def backward(model, rank):
    loss = model(torch.full((3, 4), 1.0 + rank)).square().mean()
    loss.backward()
    return loss


def main(address):
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    reference = new_model()
    for each in range(2):
        backward(reference, each)
    expected = true_norm(reference) / 2

    model = new_model()
    model.register_buffer("frequencies", torch.ones(4))  # as a Llama has; DDP broadcasts it before each forward pass
    model = nn.parallel.DistributedDataParallel(model)
    with Recorder("ddp.jsonl", address, model=model, total_steps=STEPS) as recorder:
        for step in range(STEPS):
            time.sleep(DELAY * rank)
            model.zero_grad()
            recorder.log(step, loss=backward(model, rank), expected=expected)

    model = fully_shard(new_model())
    with Recorder("fsdp.jsonl", model=model) as recorder:
        for step in range(STEPS):
            model.zero_grad()
            loss = backward(model, rank)
            if step % 2:
                recorder.log(step, loss=loss)
                recorder.log(step, grad_norm=nn.utils.clip_grad_norm_(model.parameters(), 0.01), expected=expected)
            elif rank == 0:  # a collective in here would hang
                recorder.log(step, loss=loss, partial=model[0].weight.grad.sum())

    model.zero_grad()
    backward(model, rank)
    norm = nn.utils.clip_grad_norm_(model.parameters(), 0.01)
    with Recorder("clipped.jsonl", model=model) as recorder:
        recorder.log(0, loss=loss, grad_norm=norm)
    journal = Journal(["callback.jsonl"], None, None)  # as Hugging Face's callback does, which knows the limit
    measured = Instruments(model, None, journal, clip_limit=0.01).measure(has_grad_norm=True)
    journal.write(journal.row(0, {"loss": loss, "grad_norm": norm}), measured)
    journal.close()

    model = new_model()
    fully_shard(model[2])
    fully_shard(model)
    with torch.no_grad():
        model(torch.ones(3, 4))  # as Lightning's sanity check does; it leaves the root's own parameters unsharded
    with Recorder("checked.jsonl", model=model) as recorder:
        recorder.log(0, loss=backward(model, rank))
    dist.barrier()
    os._exit(0)  # now and then, gloo's threads abort a Python that shuts down right after a collective


if __name__ == "__main__":
    main(sys.argv[1])
