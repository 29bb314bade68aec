"""The Loader in real trainers. Each test imports its own framework."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ranks import LOOPBACK, free_port, torchrun

import voxmill
from support import reference

pytestmark = pytest.mark.heavy


@pytest.fixture(autouse=True)
def _on_this_machine_only(monkeypatch):
    for name, value in LOOPBACK.items():
        monkeypatch.setenv(name, value)


def trained_on(store, folder, ranks, fatal_step=0):
    folder.mkdir(exist_ok=True)
    script = Path(__file__).with_name("train_with_torchrun.py")
    torchrun(ranks, script, store.path, folder, fatal_step, status=1 if fatal_step else 0)
    return sorted(entry for log in folder.glob("seen*") for entry in log.read_text().split())


def test_a_killed_torchrun_job_resumes_to_the_same_weights(store, tmp_path):
    import torch

    everything = sorted(f"{epoch}:{name}" for epoch in range(3) for name in store.ids)
    assert trained_on(store, tmp_path / "unbroken", 2) == everything
    assert 90 < len(trained_on(store, tmp_path / "broken", 2, fatal_step=10)) < 180
    midway = torch.load(tmp_path / "broken/save.pt")["model"]
    assert trained_on(store, tmp_path / "broken", 2) == everything
    unbroken, resumed = (
        torch.load(tmp_path / f"{n}/save.pt")["model"] for n in ("unbroken", "broken")
    )
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)
    assert not torch.equal(midway["module.weight"], resumed["module.weight"])


ICEFALL = """
import json, sys, types, torch
from voxmill.compat.icefall import get_dataloader

torch.distributed.init_process_group("gloo")
params = types.SimpleNamespace(max_sent_len=50, batch_size=32, sos_id=1, eos_id=1, blank_id=0)
loader = get_dataloader(sys.argv[1], True, params)
batches = [loader.collate_fn([item])[0].tolist() for item in loader.dataset]
for case in json.load(open(sys.argv[2]))["distributed"]:
    if case["world_size"] == 2:
        loader.sampler.set_epoch(case["epoch"])
        order = [batches.index(x.tolist()) for x, _, _ in loader]
        assert order == case["ranks"][torch.distributed.get_rank()]
        print("agrees")
"""


def test_icefalls_order_in_a_real_process_group(tmp_path):
    (tmp_path / "train.py").write_text(ICEFALL)
    files = (reference(name, "lm") for name in ("sorted_lm_data.pt", "orders.json"))
    assert torchrun(2, tmp_path / "train.py", *files).stdout.count("agrees") >= 4


def test_a_torchrun_job_saved_on_four_ranks_continues_on_three(store, tmp_path):
    assert 0 < len(trained_on(store, tmp_path, 4, fatal_step=2)) < 90
    assert trained_on(store, tmp_path, 3) == sorted(
        f"{e}:{name}" for e in range(3) for name in store.ids
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("saved", ["epoch=1-step=8", "epoch=1-step=12", "end-epoch=0"])
def test_lightning_saves_and_restores_the_loader(store, tmp_path, saved):
    """Mid-epoch, at an epoch's last step, and after an epoch."""
    import lightning
    import torch
    from lightning.pytorch.callbacks import ModelCheckpoint

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.seen, self.validated = torch.nn.Linear(80, 1), [], []

        def training_step(self, batch):
            self.seen.append((self.current_epoch, batch["id"]))
            return self.layer(batch["mel"]).square().mean()

        def validation_step(self, batch):
            self.validated += batch["id"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1e-4)

    def fit(callbacks=(), **options):
        torch.manual_seed(0)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        model = Model()
        trainer = lightning.Trainer(
            max_epochs=3, callbacks=list(callbacks), default_root_dir=tmp_path, **quiet
        )
        train = voxmill.Loader(store, 16, fields=["mel"], framework="torch")
        trainer.fit(model, train, voxmill.Loader(store[:9], 3, shuffle=False), **options)
        return model

    each_step = ModelCheckpoint(tmp_path, every_n_train_steps=1, save_top_k=-1)
    unbroken = fit([each_step, ModelCheckpoint(tmp_path, "end-{epoch}", save_top_k=-1)])
    resumed = fit(ckpt_path=tmp_path / f"{saved}.ckpt")
    assert len(unbroken.seen) == 18
    assert unbroken.validated[-27:] == store.ids[:9] * 3
    assert resumed.seen == unbroken.seen[int(saved.rpartition("=")[2]) or 6 :]
    assert torch.equal(resumed.layer.weight, unbroken.layer.weight)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("before", "after"), [(1, 2), (3, 1)])
@pytest.mark.parametrize("share", [0.3, 0.75, 1])
def test_lightning_resumes_on_another_number_of_ranks(store, tmp_path, before, after, share):
    import lightning
    import torch
    from lightning.pytorch.callbacks import ModelCheckpoint

    seen, validated = [], []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch):
            seen.extend(f"{self.current_epoch}:{name}" for name in batch["id"])
            return self.layer.weight.sum()

        def validation_step(self, batch):
            validated.append(self.current_epoch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    quiet = {"logger": False, "enable_progress_bar": False, "default_root_dir": tmp_path}
    for rank in range(before):  # they never talk, so they can take turns
        loader = voxmill.Loader(store, 8, fields=[], rank=rank, world_size=before)
        step = int(share * len(loader))
        saving = ModelCheckpoint(tmp_path, f"rank{rank}", every_n_train_steps=step)
        lightning.Trainer(max_steps=step, callbacks=[saving], **quiet).fit(Model(), loader)
    for rank in range(after):
        loader = voxmill.Loader(store, 8, fields=[], rank=rank, world_size=after)
        lightning.Trainer(max_epochs=2, num_sanity_val_steps=0, **quiet).fit(
            Model(), loader, voxmill.Loader(store[:2], 2), ckpt_path=tmp_path / "rank0.ckpt"
        )
    assert sorted(seen) == sorted(f"{epoch}:{name}" for epoch in range(2) for name in store.ids)
    assert share == 1 or validated == [0, 1] * after


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("workers", [0, 1])
def test_lightning_resumes_a_dataloader(store, tmp_path, workers, whole):
    import lightning
    import torch
    from lightning.pytorch.callbacks import ModelCheckpoint

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.seen = torch.nn.Linear(1, 1), []

        def training_step(self, batch):
            self.seen.append((self.current_epoch, batch["id"]))
            return self.layer.weight.sum()

        def validation_step(self, batch):
            assert len(batch["id"]) == 3

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    def fit(callbacks=(), **options):
        quiet = {"logger": False, "enable_progress_bar": False, "default_root_dir": tmp_path}
        loaders = voxmill.Loader(store, 16, fields=[]), voxmill.Loader(store[:9], 3, fields=[])
        lightning.Trainer(max_epochs=3, callbacks=list(callbacks), **quiet).fit(
            model := Model(),
            *(
                e.as_torch_loader(workers)
                if whole
                else torch.utils.data.DataLoader(**e.as_torch_parts(), num_workers=workers)
                for e in loaders
            ),
            **options,
        )
        return model.seen

    each_step = ModelCheckpoint(tmp_path, every_n_train_steps=1, save_top_k=-1)
    unbroken = fit([each_step, ModelCheckpoint(tmp_path, "end-{epoch}", save_top_k=-1)])
    twin = voxmill.Loader(store, 16, fields=[])
    assert unbroken == [(epoch, batch["id"]) for epoch in range(3) for batch in twin]
    for saved, step in [("epoch=1-step=8", 8), ("epoch=1-step=12", 12), ("end-epoch=0", 6)]:
        assert fit(ckpt_path=tmp_path / f"{saved}.ckpt") == unbroken[step:], saved


@pytest.mark.filterwarnings("ignore")
def test_dataloaders_are_sharded_once_by_accelerate_and_lightning(store, tmp_path):
    import lightning
    import torch

    seen = []
    torchrun(2, Path(__file__).with_name("train_with_wrappers.py"), store.path, tmp_path)
    for rank in range(2):
        twin = voxmill.Loader(store[:65], 4, fields=[], rank=rank, world_size=2)
        epochs = [[batch["id"] for batch in twin] for _ in range(3)]
        found = json.loads((tmp_path / f"{rank}.json").read_text())
        for name in ("lightning", "lightning with parts", "fabric", "fabric with whole batches"):
            assert found.pop(name) == epochs[0] + epochs[1], name
        seen += [name for names in epochs[0][:3] for name in names]
        assert found.pop("loaded") == epochs[0][3:]
        assert "Use only one" in found.pop("skipped twice")
        assert found.pop("gathered") == [True] * 5
        assert "Leave dispatch_batches unset" in found.pop("dispatched")
        assert "split_batches" in found.pop("split")
        assert len(found) == 4
        for runs in found.values():
            assert runs["length"] == len(twin)
            assert runs["whole"] == epochs[:2]
            assert runs["capped"] == [epoch[:3] for epoch in epochs]
            assert runs["resumed"] == [epochs[1][step:] for step in range(1, len(twin) + 1)]
            assert runs["after skipping"] == epochs[0][4:]

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1, bias=False)

        def training_step(self, batch):
            seen.extend(batch["id"])
            return self.layer.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    batches = voxmill.Loader(store[:65], 4, fields=[]).as_torch_loader(1)
    alone = lightning.Trainer(max_epochs=2, logger=False, default_root_dir=tmp_path)
    alone.fit(Model(), batches, ckpt_path=tmp_path / "step=3.ckpt")
    assert sorted(seen) == sorted(store.ids[:65] * 2)


def test_the_tf_dataset_has_its_spec_cardinality_and_batches(store):
    import tensorflow as tf

    dataset, twin = voxmill.Loader(store, 16).as_tf_dataset(), voxmill.Loader(store, 16)
    assert isinstance(dataset, tf.data.Dataset)
    assert dataset.cardinality() == len(twin)
    assert dataset.element_spec["mel"] == tf.TensorSpec((None, None, 80), tf.float32)
    assert dataset.element_spec["prior"] == tf.TensorSpec((None, None, None), tf.float32)
    assert dataset.element_spec["id"] == tf.TensorSpec((None,), tf.string)
    for _ in range(2):
        found = [
            b | {"id": [name.decode() for name in b["id"]]} for b in dataset.as_numpy_iterator()
        ]
        np.testing.assert_equal(found, list(twin))
    fixed = voxmill.Loader(store, 16, shapes=1).as_tf_dataset()
    assert all(spec.shape.is_fully_defined() for spec in fixed.element_spec.values())
    assert len(list(fixed)) == 6
    assert tf.is_tensor(next(iter(voxmill.Loader(store, 4, framework="tensorflow")))["mel"])


@pytest.mark.parametrize(
    "options",
    [
        {"fields": ["mel", "text", "seconds"], "prompt": "speaker"},
        {"fields": ["tokens", "text"], "pack": True, "max_tokens": 400},
        {"format": "transformers"},
        {"format": "lhotse"},
    ],
    ids=str,
)
def test_tensorflow_and_jax_get_strings_packs_and_formats(store, options):
    import jax
    import tensorflow as tf

    def plain(value):
        if isinstance(value, dict):
            return {key: plain(each) for key, each in value.items()}
        if isinstance(value, tf.RaggedTensor) or tf.is_tensor(value):
            value = (
                value.to_list() if isinstance(value, tf.RaggedTensor) else value.numpy().tolist()
            )
        if isinstance(value, list):
            return [plain(each) for each in value]
        return value.decode() if isinstance(value, bytes) else np.asarray(value).tolist()

    def first(**more):
        return next(iter(voxmill.Loader(store, 3, **options, **more)))

    expected = plain(first())
    assert plain(first(framework="tensorflow")) == expected
    dataset = voxmill.Loader(store, 3, **options).as_tf_dataset()
    assert plain(next(iter(dataset))) == expected
    for_jax = first(framework="jax")
    assert any(isinstance(value, jax.Array) for value in for_jax.values())
    assert plain(for_jax) == {k: v for k, v in expected.items() if k not in ("id", "prompt_id")}


def test_a_prefetching_tf_dataset_resumes_by_its_step_count(store):
    loader, resumed = (voxmill.Loader(store, 16, fields=[]) for _ in range(2))
    whole = [batch["index"].numpy().tolist() for batch in loader.as_tf_dataset().prefetch(4)]
    resumed.load_state_dict(loader.state_dict(steps=2))
    dataset = resumed.as_tf_dataset()
    assert [batch["index"].numpy().tolist() for batch in dataset] == whole[2:]
    assert len(list(dataset)) == len(whole)


def test_a_tf_dataset_that_is_left_early_goes_on_and_gives_no_state_that_is_ahead(store):
    loader, twin = (voxmill.Loader(store, 4, fields=[]) for _ in range(2))
    epochs = [[batch["index"].tolist() for batch in twin] for _ in range(3)]
    dataset = loader.as_tf_dataset()
    next(iter(dataset))
    for epoch in epochs:
        assert [batch["index"].numpy().tolist() for batch in dataset.take(3)] == epoch[:3]
    ahead = iter(dataset.prefetch(4))
    next(ahead), next(ahead)
    with pytest.raises(voxmill.UsageError, match=r"state_dict\(steps=n\)"):
        loader.state_dict()
    assert loader.state_dict(steps=2)["epoch"] == 3


def test_keras_fits_on_each_epoch_in_turn(store):
    import keras

    loader = voxmill.Loader(store, 16, fields=["mel", "energy"])
    dataset = loader.as_tf_dataset().map(lambda batch: (batch["mel"], batch["energy"][..., None]))
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((None, 80)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.01), "mse")
    losses = model.fit(dataset, epochs=3, verbose=0, shuffle=False).history["loss"]
    assert losses[2] < losses[0] / 2
    assert (int(model.optimizer.iterations), loader.state_dict()["epoch"]) == (18, 3)


@pytest.mark.parametrize("step", [4, 6])
def test_keras_resumes_on_a_repeated_dataset(store, step):
    import keras
    import tensorflow as tf

    saved, resumed = (voxmill.Loader(store, 16, fields=["mel", "energy"]) for _ in range(2))
    whole = [batch["index"].tolist() for batch in saved]
    resumed.load_state_dict(saved.state_dict(steps=step))
    whole += [batch["index"].tolist() for _ in range(2) for batch in saved]
    seen = []

    class Model(keras.Model):
        def call(self, inputs):
            return inputs

        def train_step(self, batch):
            tf.numpy_function(lambda rows: seen.append(rows.tolist()), [batch["index"]], [])
            return {}

    dataset, model = resumed.as_tf_dataset().repeat(), Model()
    next(iter(dataset))
    model.compile(jit_compile=False)
    model.fit(dataset, epochs=2, steps_per_epoch=len(resumed), verbose=0, shuffle=False)
    assert seen == whole[step : step + 12]


def test_a_jax_step_compiles_once_for_each_shape(store):
    import jax

    traced = []

    @jax.jit
    def step(weights, batch):
        traced.append(batch["mel"].shape)

        def loss(weights):
            errors = (batch["mel"] @ weights - batch["energy"]) ** 2
            return (errors * ~batch["repeated"][:, None]).mean()

        value, gradient = jax.value_and_grad(loss)(weights)
        return weights - 1e-4 * gradient, value

    loader = voxmill.Loader(
        store, max_frames=400, shapes=3, framework="jax", device=jax.devices()[0]
    )
    weights, losses = jax.numpy.zeros(80), []
    for batch in itertools.chain(loader, loader):
        assert all(isinstance(value, jax.Array) for value in batch.values())
        weights, value = step(weights, batch)
        losses.append(float(value))
    assert len(traced) == 3
    assert losses[-1] < losses[0] / 10


def test_ranks_default_to_jaxs(store):
    program = """if True:
        import sys, jax, voxmill
        address = sys.argv[2]
        jax.distributed.initialize(address, 2, int(sys.argv[3]), coordinator_bind_address=address,
                                   cluster_detection_method="deactivate")
        loader = voxmill.Loader(voxmill.open(sys.argv[1]), 16, fields=[])
        print([index for batch in loader for index in batch["index"].tolist()])
    """
    command = [sys.executable, "-c", program, store.path, f"127.0.0.1:{free_port()}"]
    ranks = [subprocess.Popen([*command, str(n)], stdout=subprocess.PIPE) for n in (0, 1)]
    seen = [json.loads(rank.communicate(timeout=200)[0].splitlines()[-1]) for rank in ranks]
    assert sorted(seen[0] + seen[1]) == list(range(90))
