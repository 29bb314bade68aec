"""Train a small CTC recogniser with SpecAugment. Run it again to go on from its checkpoint."""

import argparse
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F

import voxmill

BLANK = 0  # a learnt vocabulary's <pad>
STRIDE = 2
SETTINGS = {
    "text.lower_case": True,
    "features.mel.normalise": True,
    "corpus.ctc_subsampling": STRIDE,  # reject the transcripts that cannot fit
    "augment.frequency_masks": 2,
    "augment.frequency_mask_bins": 15,
    "augment.time_masks": 2,
    "augment.time_mask_share": 0.05,
}


class Recogniser(nn.Module):
    def __init__(self, bins, width, symbols):
        super().__init__()
        self.first, self.last = nn.Linear(STRIDE * bins, width), nn.Linear(width, symbols)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(6))
        self.layers = nn.ModuleList(nn.Conv1d(width, width, 7, padding="same") for _ in self.norms)

    def forward(self, mel, lengths):
        """Return log probabilities of shape (rows, steps, symbols), and each row's steps."""
        x = self.first(mel.unfold(1, STRIDE, STRIDE).flatten(2))
        steps = lengths // STRIDE
        mask = torch.arange(x.shape[1], device=x.device) < steps[:, None]
        for norm, layer in zip(self.norms, self.layers, strict=True):
            x = x + layer((norm(x) * mask[..., None]).mT).mT.relu()
        return self.last(x).log_softmax(2), steps


def greedy(recipe, log_probs):
    """Take each step's likeliest symbol, merge repeats, and drop blanks."""
    ids = log_probs.argmax(1).unique_consecutive()
    return recipe.decode(ids[ids != BLANK].tolist())


def edit_distance(a, b):
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        above, row = row, [i]
        for j, y in enumerate(b):
            row.append(min(above[j] + (x != y), above[j + 1] + 1, row[j] + 1))
    return row[-1]


@torch.no_grad()
def character_error_rate(model, loader, recipe):
    errors = characters = 0
    for batch in loader:
        log_probs, steps = model(batch["mel"], batch["mel_lengths"])
        for row, count, tokens in zip(log_probs, steps, batch["tokens"], strict=True):
            text = recipe.decode(tokens.tolist())
            errors += edit_distance(greedy(recipe, row[:count]), text)
            characters += len(text)
    return errors / characters


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("work", type=Path, help="a folder for the store and the model")
    parser.add_argument("--steps", type=int, default=20000, help="in all, counting earlier runs")
    parser.add_argument("--every", type=int, default=500, help="steps between checkpoints")
    parser.add_argument("--max-seconds", type=float, default=200, help="in a batch, with padding")
    parser.add_argument("--valid", type=float, default=0.05, help="the share to validate on")
    parser.add_argument("--width", type=int, default=256)
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)

    store = voxmill.prepare(args.corpus, args.work / "asr.store", voxmill.recipe("asr", SETTINGS))
    store.recipe.save(args.work / "recogniser.toml")
    train, valid = store.split(valid=args.valid)
    options = {"max_seconds": args.max_seconds, "framework": "torch", "device": device}
    loader = voxmill.Loader(train, **options)
    validation = voxmill.Loader(valid, shuffle=False, augment=False, **options)
    model = Recogniser(store.recipe["features.mel.bins"], args.width, len(store.recipe.symbols))
    optimiser = torch.optim.AdamW(model.to(device).parameters(), 1e-3)

    parts = {"model": model, "optimiser": optimiser, "loader": loader}
    checkpoint, step, losses = args.work / "ctc.pt", 0, []
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
        step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    while step < args.steps:
        for batch in loader:  # an epoch, or what the checkpoint had left of one
            log_probs, steps = model(batch["mel"], batch["mel_lengths"])
            loss = F.ctc_loss(
                log_probs.transpose(0, 1), batch["tokens"], steps, batch["tokens_lengths"], BLANK
            )
            optimiser.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            losses.append(loss.item())
            step += 1
            if step % args.every == 0 or step == args.steps:
                rate = character_error_rate(model, validation, store.recipe)
                print(f"step {step}  loss {sum(losses) / len(losses):.3f}  cer {rate:.3f}")
                losses.clear()
                states = {name: part.state_dict() for name, part in parts.items()}
                torch.save(states | {"step": step}, checkpoint.with_suffix(".new"))
                checkpoint.with_suffix(".new").replace(checkpoint)
            if step == args.steps:
                break


if __name__ == "__main__":
    main()
