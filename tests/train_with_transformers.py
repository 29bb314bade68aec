"""Small Trainers. As a program, it notes what each process trains on and predicts."""

import json
import sys
from pathlib import Path

import torch

import voxmill


def wav2vec2(store, head="CTC", **changes):
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    sizes |= {"conv_dim": (16, 16), "conv_stride": (8, 70), "conv_kernel": (32, 40)}
    sizes |= {"num_hidden_layers": 1, "num_conv_pos_embeddings": 4, "mask_time_prob": 0}
    own = {"vocab_size": len(store.recipe.symbols), "feat_extract_norm": "layer"}
    torch.manual_seed(0)
    config = transformers.Wav2Vec2Config(**sizes | own | changes)
    return getattr(transformers, f"Wav2Vec2For{head}")(config)


def loader(store, batch_size=4, target="tokens", **options):
    return voxmill.Loader(store, batch_size, fields=["audio", target, "text"], **options)


def arguments(folder, **changes):
    import transformers

    quiet = {"report_to": [], "disable_tqdm": True, "use_cpu": True, "save_strategy": "no"}
    return transformers.Seq2SeqTrainingArguments(folder, **quiet | changes)


def trainer(model, folder, train=None, options=None, **changes):
    from voxmill.compat.transformers import Trainer

    return Trainer(model, arguments(folder, **changes), train_dataset=train, **options or {})


class Model(torch.nn.Module):
    """A model of the user's own, which names the keys of a batch that it wants."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def forward(self, id, audio_lengths):
        self.note(id)
        return {"loss": (self.weight * audio_lengths).mean()}


def train(store, folder, checkpoint=None):
    """Return each batch's epoch, ids and learning rate."""
    seen, model = [], Model()
    options = {"num_train_epochs": 2, "gradient_accumulation_steps": 2}
    run = trainer(model, folder, loader(store, 2), save_strategy="steps", save_steps=1, **options)
    model.note = lambda ids: seen.append((int(run.state.epoch), ids, run._get_learning_rate()))
    run.train(checkpoint and str(checkpoint))
    return seen


def predictions(store, folder):
    """Predict with uneven batches, with a rank that has only repeats, and with filled shapes."""
    found = []

    def note(prediction):
        found.append([prediction.fields["id"]])
        return {}

    run = trainer(wav2vec2(store), folder, options={"compute_metrics": note})
    for batches in (
        loader(store, None, max_seconds=0.6),
        loader(store[:5], 1, shuffle=False),
        loader(store, 5, shapes=1),
    ):
        output = run.predict(batches)
        found[-1] += [output.metrics["test_loss"], output.predictions.tolist()]
    return found


if __name__ == "__main__":
    store, folder = voxmill.open(sys.argv[1]), Path(sys.argv[2])
    found = {"predicted": predictions(store, folder), "whole": train(store, folder / "two")}
    found["resumed"] = train(store, folder / "more", folder / "one/checkpoint-3")
    (folder / f"{torch.distributed.get_rank()}.json").write_text(json.dumps(found))
    torch.distributed.destroy_process_group()
