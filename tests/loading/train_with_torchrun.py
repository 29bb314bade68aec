"""Train a small model on several ranks, saving after each step and resuming if there is a save."""

import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import voxmill

store, folder, fatal_step = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
loader = voxmill.Loader(voxmill.open(store), max_frames=200, seed=3, framework="torch")
dist.init_process_group("gloo")  # after the loader is made, as in many trainers
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(80, 1))
optimiser = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
parts, step = {"model": model, "optimiser": optimiser, "loader": loader}, 0
if (folder / "save.pt").exists():
    saved = torch.load(folder / "save.pt", weights_only=True)
    step = saved["step"]
    for name, part in parts.items():
        part.load_state_dict(saved[name])

for epoch in range(loader.epoch, 3):
    loader.set_epoch(epoch)
    for batch in loader:
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(model(batch["mel"])[..., 0], batch["pitch"]).backward()
        optimiser.step()
        step += 1
        with (folder / f"seen{dist.get_rank()}").open("a") as log:
            print(*(f"{epoch}:{name}" for name in batch["id"]), file=log)
        if dist.get_rank() == 0:
            state = {name: part.state_dict() for name, part in parts.items()}
            torch.save(state | {"step": step}, folder / "save.pt")
        dist.barrier()
        if step == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)
dist.destroy_process_group()
