"""The Loader's format "nemo", in NeMo's own recogniser."""

import pytest

import voxmill
from support import json_lines, speech_manifest, write_manifest

pytestmark = pytest.mark.upstream
MODULES = "nemo.collections.asr.modules"


def test_a_recogniser_gets_the_batch_of_its_own_dataset_and_learns(tmp_path):
    import lightning.pytorch as lightning
    import torch
    from nemo.collections.asr.models import EncDecCTCModel
    from omegaconf import OmegaConf

    (folder := tmp_path / "corpus").mkdir()
    entries = json_lines(speech_manifest(folder, 4))
    for entry in entries:
        entry["audio_filepath"] = str(folder / entry.pop("key"))
    manifest = write_manifest(folder / "nemo.json", entries)
    store = voxmill.prepare(manifest, tmp_path / "store", "audio")
    labels = list(store.recipe.symbols)
    block = {"filters": 32, "repeat": 1, "kernel": [5], "stride": [1], "dilation": [1]}
    block |= {"dropout": 0.0, "residual": False}
    data = {"manifest_filepath": str(manifest), "sample_rate": 16000, "labels": labels}
    config = {
        "preprocessor": {"_target_": f"{MODULES}.AudioToMelSpectrogramPreprocessor"},
        "encoder": {"_target_": f"{MODULES}.ConvASREncoder", "feat_in": 64, "activation": "relu"},
        "decoder": {"_target_": f"{MODULES}.ConvASRDecoder", "feat_in": 32, "vocabulary": labels},
        "train_ds": data | {"batch_size": 4, "shuffle": False},
        "optim": {"name": "adam", "lr": 0.02},
    }
    config["encoder"]["jasper"], config["decoder"]["num_classes"] = [block], len(labels)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = lightning.Trainer(max_epochs=15, accelerator="cpu", **quiet)
    torch.manual_seed(0)
    model = EncDecCTCModel(OmegaConf.create(config), trainer)

    batches = voxmill.Loader(store, 4, shuffle=False, format="nemo").as_torch_loader()
    batch = next(iter(batches))
    torch.testing.assert_close(batch, tuple(next(iter(model.train_dataloader()))))

    def loss():
        scores, lengths, _ = model(input_signal=batch[0], input_signal_length=batch[1])
        arguments = {"targets": batch[2], "input_lengths": lengths, "target_lengths": batch[3]}
        return model.loss(log_probs=scores, **arguments).item()

    before = loss()
    trainer.fit(model, batches)
    assert loss() < before / 4
