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


def made(workers=0, whole=False):
    loader = voxmill.Loader(store, 4, fields=[])
    if whole:
        return loader, loader.as_torch_loader(workers)
    return loader, DataLoader(**loader.as_torch_parts(), num_workers=workers)


def prepared(way, state=None):
    loader, batches = made(*way)
    if state:
        loader.load_state_dict(state)
    return loader, accelerator.prepare(batches)


def ids(batches):
    return [batch["id"] for batch in batches]


for way in itertools.product((0, 1), (False, True)):
    loader, batches = prepared(way)
    runs = found[f"accelerate {way}"] = {"length": len(batches)}
    next(iter(batches))
    first, second = ids(batches), [(batch["id"], loader.state_dict()) for batch in batches]
    runs["whole"] = [first, [names for names, _ in second]]
    runs["resumed"] = [ids(prepared(way, state)[1]) for _, state in second]
    _, batches = prepared(way)
    runs["capped"] = [ids(itertools.islice(batches, 3)) for _ in range(3)]
    loader, batches = prepared(way)
    for _ in itertools.islice(accelerator.skip_first_batches(batches, 2), 2):
        state = loader.state_dict()
    runs["after skipping"] = ids(prepared(way, state)[1])

loader, batches = prepared((0, True))
accelerator.register_for_checkpointing(loader)
for _ in itertools.islice(batches, 3):
    accelerator.save_state(folder / "saved")
accelerator.wait_for_everyone()
loader.set_epoch(7)
accelerator.load_state(folder / "saved")
found["loaded"] = ids(batches)
accelerator.load_state(folder / "saved")
try:
    ids(accelerator.skip_first_batches(batches, 3))
except voxmill.UsageError as error:
    found["skipped twice"] = str(error)

found["gathered"] = []
for rows, size, shuffle in [
    (65, 4, False),
    (61, 4, False),
    (3, 8, False),
    (1, 2, False),
    (5, 1, True),
]:
    loader = voxmill.Loader(store[:rows], size, fields=[], shuffle=shuffle)
    batches = accelerator.prepare(loader.as_torch_loader())
    indexes = torch.cat([accelerator.gather_for_metrics(batch["index"]) for batch in batches])
    found["gathered"].append(sorted(indexes.tolist()) == list(range(rows)))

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
found["lightning with parts"] = found.pop("lightning")
quiet["enable_checkpointing"] = True
saving = lightning.pytorch.callbacks.ModelCheckpoint(
    folder, "{step}", save_top_k=-1, every_n_train_steps=3
)
lightning.Trainer(max_epochs=2, callbacks=[saving], **ranks, **quiet).fit(Model(), made(1, True)[1])
fabric = lightning.Fabric(**ranks)
fabric.launch()
batches = fabric.setup_dataloaders(made()[1])
whole = fabric.setup_dataloaders(made(0, True)[1])
found["fabric with whole batches"] = ids(whole) + ids(whole)
found["fabric"] = ids(batches) + ids(batches)
(folder / f"{accelerator.process_index}.json").write_text(json.dumps(found))
