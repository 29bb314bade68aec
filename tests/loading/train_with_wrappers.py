"""On each rank, note the batches of a DataLoader that Accelerate, Lightning and Fabric wrap."""

import itertools
import json
import sys
from pathlib import Path

import accelerate
import lightning
import torch
from torch.utils.data import DataLoader

import voxmill

store, folder = voxmill.open(sys.argv[1])[:65], Path(sys.argv[2])
accelerator, found = accelerate.Accelerator(cpu=True), {}


def made(workers=0):
    loader = voxmill.Loader(store, 4, fields=[])
    return loader, DataLoader(**loader.as_torch_parts(), num_workers=workers)


def prepared(workers, state=None):
    loader, batches = made(workers)
    if state:
        loader.load_state_dict(state)
    return loader, accelerator.prepare(batches)


def ids(batches):
    return [batch["id"] for batch in batches]


for workers in (0, 1):
    loader, batches = prepared(workers)
    runs = found[f"accelerate with {workers} workers"] = {"length": len(batches)}
    next(iter(batches))
    first, second = ids(batches), [(batch["id"], loader.state_dict()) for batch in batches]
    runs["whole"] = [first, [names for names, _ in second]]
    runs["resumed"] = [ids(prepared(workers, state)[1]) for _, state in second]
    _, batches = prepared(workers)
    runs["capped"] = [ids(itertools.islice(batches, 3)) for _ in range(3)]
    loader, batches = prepared(workers)
    for _ in itertools.islice(accelerator.skip_first_batches(batches, 2), 2):
        state = loader.state_dict()
    runs["after skipping"] = ids(prepared(workers, state)[1])

try:
    options = {"dispatch_batches": True, "put_on_device": True}
    len(accelerate.data_loader.prepare_data_loader(made()[1], **options))
except voxmill.UsageError as error:
    found["dispatched"] = str(error)
try:
    accelerate.data_loader.prepare_data_loader(made()[1], split_batches=True)
except ValueError as error:
    found["split"] = str(error)


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1, bias=False)

    def training_step(self, batch):
        found.setdefault("lightning", []).append(batch["id"])
        return self.layer.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


ranks = {"accelerator": "cpu", "devices": 2, "strategy": "ddp"}
quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
lightning.Trainer(max_epochs=2, **ranks, **quiet).fit(Model(), made(1)[1])
fabric = lightning.Fabric(**ranks)
fabric.launch()
batches = fabric.setup_dataloaders(made()[1])
found["fabric"] = ids(batches) + ids(batches)
(folder / f"{accelerator.process_index}.json").write_text(json.dumps(found))
