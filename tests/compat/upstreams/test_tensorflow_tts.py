"""TensorFlowTTS's own Tacotron 2 and trainer, on TensorFlow 2.15.

Its package lacks the example's dataset, so that is stood in for by plain `tf.data`.
"""

import sys
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest

from support import exported_arguments, make_corpus, python
from voxmill.compat.tensorflow_tts import CharactorMelDataset

pytestmark = pytest.mark.upstream

BATCH = 2


@pytest.fixture
def tf(monkeypatch):
    import tensorflow

    for name in ("g2p_en", "german_transliterate", "german_transliterate.core"):
        monkeypatch.setitem(sys.modules, name, MagicMock())  # unused, and the first downloads
    return tensorflow


def plain_dataset(tf, folder):
    items = []
    for ids_file in sorted(Path(folder, "ids").iterdir()):
        name = ids_file.name.removesuffix("-ids.npy")
        ids, mel = np.load(ids_file), np.load(f"{folder}/norm-feats/{name}-norm-feats.npy")
        gap = np.arange(len(mel)) / len(mel) - np.arange(len(ids))[:, None] / len(ids)
        items.append(
            (name, ids, len(ids), 0, mel, len(mel), len(mel), 1 - np.exp(-(gap**2) / 0.08))
        )
    fields = {"utt_ids": ((), "string"), "input_ids": ((None,), "int32")}
    fields |= dict.fromkeys(("input_lengths", "speaker_ids"), ((), "int32"))
    fields["mel_gts"] = (None, 80), "float32"
    fields |= dict.fromkeys(("mel_lengths", "real_mel_lengths"), ((), "int32"))
    fields["g_attentions"] = (None, None), "float32"
    specs = {key: tf.TensorSpec(*spec) for key, spec in fields.items()}
    pads = {key: tf.zeros((), spec.dtype) for key, spec in specs.items()} | {"g_attentions": -1.0}
    dataset = tf.data.Dataset.from_generator(
        lambda: (dict(zip(fields, item, strict=True)) for item in items), output_signature=specs
    )
    return dataset.cache().shuffle(len(items)).padded_batch(BATCH, None, pads, True)


def losses_of(tf, make_dataset, folders, out):
    """Train for two epochs and validate, and return every batch's loss."""
    from tensorflow_tts.configs import Tacotron2Config
    from tensorflow_tts.models import TFTacotron2
    from tensorflow_tts.optimizers import AdamWeightDecay
    from tensorflow_tts.trainers import Seq2SeqBasedTrainer
    from tensorflow_tts.utils import calculate_3d_loss, return_strategy

    AdamWeightDecay.__bases__ = (tf.keras.optimizers.legacy.Adam,)  # the manual's edit
    losses = []

    class Trainer(Seq2SeqBasedTrainer):
        def compute_per_example_losses(self, batch, outputs):
            _, mel, _, attention = outputs
            error = tf.keras.losses.MeanAbsoluteError("none")
            penalty = tf.reduce_mean(attention * batch["g_attentions"], axis=[1, 2])
            loss = calculate_3d_loss(batch["mel_gts"], mel, error) + penalty
            tf.numpy_function(lambda values: losses.append(values.mean()), [loss], [])
            return loss, {"loss": loss}

        def _one_step_evaluate_per_replica(self, batch):
            """Feed the true mels, as the example does. Left to itself the decoder never stops."""
            self.compute_per_example_losses(batch, self._model(**batch, training=True))

        generate_and_save_intermediate_result = None  # abstract, and never called here

    tf.keras.utils.set_random_seed(0)
    datasets = [make_dataset(folder) for folder in folders]
    settings = {"outdir": str(out), "batch_size": BATCH, "gradient_accumulation_steps": 1}
    settings |= {"var_train_expr": None, "num_save_intermediate_results": 0}
    settings |= dict.fromkeys(("train_max_steps", "eval_interval_steps"), 6)
    settings |= dict.fromkeys(("log_interval_steps", "save_interval_steps"), 7)
    trainer = Trainer(0, 0, settings, strategy := return_strategy())
    trainer.list_metrics_name = ["loss"]
    trainer.init_train_eval_metrics(["loss"])
    sizes = "embedding_hidden_size encoder_conv_filters encoder_lstm_units prenet_units"
    sizes += " decoder_lstm_units attention_dim attention_filters postnet_conv_filters"
    with strategy.scope():
        small = dict.fromkeys(sizes.split(), 8) | {"n_conv_encoder": 1, "n_conv_postnet": 1}
        # A seed does not fix this model's dropout.
        small |= {f"{part}_dropout_rate": 0.0 for part in ("encoder_conv", "prenet", "postnet")}
        small["embedding_dropout_prob"] = 0.0
        model = TFTacotron2(Tacotron2Config(reduction_factor=1, **small), name="tacotron2")
        model._build()
        trainer.compile(model, AdamWeightDecay())
    trainer.fit(*datasets, str(out / "checkpoints"), resume="")
    return losses


def test_a_prepared_corpus_trains_with_the_losses_of_plain_tf_data(tf, tmp_path):
    make_corpus(tmp_path / "corpus", 8)
    command = ("prepare", "corpus", "s", "--recipe=tacotron2", "--set=corpus.valid_share=0.25")
    python("-m", "voxmill", *command, cwd=tmp_path)
    arguments = exported_arguments("s", tmp_path / "dump", "tensorflow-tts")
    assert arguments[::2] == ["--train-dir", "--dev-dir"]

    def ours(folder):
        dataset = CharactorMelDataset(dataset="ljspeech", root_dir=folder, mel_load_fn=np.load)
        return dataset.create(is_shuffle=True, allow_cache=True, batch_size=BATCH)

    found = losses_of(tf, ours, arguments[1::2], tmp_path / "ours")
    wanted = losses_of(
        tf, lambda folder: plain_dataset(tf, folder), arguments[1::2], tmp_path / "theirs"
    )
    assert (len(set(found)), np.isfinite(found).all()) == (7, True)
    assert found == pytest.approx(wanted, rel=1e-5)
