"""Run by torchrun. It trains, and only rank 0 prints. Files in its folder tell it what to do next."""

import os
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Rows(Dataset):
    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        if dist.get_rank() == 1 and Path("load-slowly").exists():
            time.sleep(0.3)  # decodes an image
        return torch.ones(4)


def wait_for_lock():
    lock = threading.Lock()
    lock.acquire()
    lock.acquire()  # for ever


def evaluate(model):
    Path("evaluating").touch()
    while Path("evaluate").exists():
        with torch.no_grad():
            model(torch.randn(64, 4)).softmax(-1).sum().item()


def main(pause):
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    rank, model = dist.get_rank(), nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.0001)
    for step, batch in enumerate(DataLoader(Rows()), 1):
        loss = (model(batch) - 3).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if rank == 1 and Path("evaluate").exists():
            evaluate(model)
        if rank == 1 and Path("hang").exists():
            wait_for_lock()
        wants_to_end = torch.tensor(float(Path("end").exists()))
        dist.all_reduce(wants_to_end)
        if wants_to_end:
            os._exit(0)  # now and then, gloo's threads abort a Python that shuts down right after a collective
        if rank == 0:
            print(f"step {step} loss {loss.item():.4f}", flush=True)
        time.sleep(pause)


if __name__ == "__main__":
    main(float(sys.argv[1]))
