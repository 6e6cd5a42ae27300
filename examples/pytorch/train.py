"""Fits a line with DistributedDataParallel, and resumes from its checkpoint if there is one.

heddle run -n 2 --gang --memory 2G --file train.py -- python3 train.py /shared/checkpoint.pt
"""

import os
import sys
import time
from pathlib import Path

import torch  # type: ignore[import-not-found]

EPOCHS = 12
STEPS_PER_EPOCH = 10


def main(checkpoint: Path) -> None:
    # Heddle has set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT.
    torch.distributed.init_process_group()
    rank = torch.distributed.get_rank()
    print(f"rank {rank} is on {os.environ['HEDDLE_NODE']} as process {os.getpid()}", flush=True)

    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
    epochs_done = 0
    if checkpoint.exists():
        epochs_done, weights = torch.load(checkpoint)
        model.load_state_dict(weights)
        print(f"resuming after epoch {epochs_done}", flush=True)

    for epoch in range(epochs_done + 1, EPOCHS + 1):
        for _ in range(STEPS_PER_EPOCH):
            x = torch.randn(64, 1)
            loss = torch.nn.functional.mse_loss(model(x), 3 * x + 2)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            time.sleep(0.05)  # Stands in for a model that takes time.
        if rank == 0:
            # The rename keeps a half-written file from ever being the checkpoint.
            torch.save((epoch, model.state_dict()), checkpoint.with_suffix(".new"))
            checkpoint.with_suffix(".new").replace(checkpoint)
            print(f"epoch {epoch}: loss {loss.item():.5f}", flush=True)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
