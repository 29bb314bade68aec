"""Train a small FastPitch (Łańcucki, 2021) that learns its own alignment (Badlani et al., 2022).

With --durations it takes the durations that voxmill learns, as FastSpeech 2 takes an aligner's.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import voxmill

WEIGHTS = {"duration": 0.1, "pitch": 0.1}  # of the losses. The others have 1


class Convolutions(nn.Module):
    """Maps (rows, steps, inputs) to (rows, steps, outputs). Padding has no effect on the rest."""

    def __init__(self, inputs, width, outputs, depth, kernel=5):
        super().__init__()
        self.first, self.last = nn.Linear(inputs, width), nn.Linear(width, outputs)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(depth))
        self.layers = nn.ModuleList(
            nn.Conv1d(width, width, kernel, padding="same") for _ in self.norms
        )

    def forward(self, x, mask):
        x = self.first(x)
        for norm, layer in zip(self.norms, self.layers, strict=True):
            x = x + layer((norm(x) * mask[..., None]).mT).mT.relu()
        return self.last(x)


class FastPitch(nn.Module):
    def __init__(self, recipe, width):
        super().__init__()
        mel = recipe.stats["mel"]
        self.register_buffer("mean", torch.tensor(mel.mean).float())
        self.register_buffer("std", torch.tensor(mel.std).float())
        self.embed = nn.Embedding(len(recipe.symbols), width)
        self.speakers = nn.Embedding(max(recipe.speakers.values(), default=0) + 1, width)
        self.keys = Convolutions(width, width, 32, depth=1, kernel=1)
        self.queries = Convolutions(len(mel.mean), width, 32, depth=1)
        self.encoder = Convolutions(width, width, width, depth=3)
        self.prosody = Convolutions(width, width, 2, depth=2)  # log duration and pitch
        self.embed_pitch = nn.Linear(1, width)
        self.decoder = Convolutions(width, width, len(mel.mean), depth=4)

    def forward(self, batch):
        """Return the batch's losses."""
        frames, tokens = batch["mel_lengths"], batch["tokens_lengths"]
        in_mel, in_text = mask(frames), mask(tokens)
        mel, embedded = (batch["mel"] - self.mean) / self.std, self.embed(batch["tokens"])

        # The path is (rows, frames, tokens), with one 1 for each frame.
        if "durations" in batch:
            path, losses = path_of(batch["durations"]), {}
        else:  # attention from frames to tokens, which the prior draws to the diagonal
            distances = torch.cdist(self.queries(mel, in_mel), self.keys(embedded, in_text))
            scores = (-0.05 * distances**2).masked_fill(~in_text[:, None], -1e4)
            scores = scores.log_softmax(2) + (batch["prior"] + 1e-8).log()
            path = best_path(scores, frames, tokens)
            losses = {"alignment": forward_sum(scores, frames, tokens)}

        voiced = (batch["pitch"] != 0).float()[..., None]
        pitch = path.mT @ batch["pitch"][..., None] / (path.mT @ voiced).clamp(min=1)
        encoded = self.encoder(embedded + self.speakers(batch["speaker_id"])[:, None], in_text)
        predicted = self.prosody(encoded, in_text)
        made = self.decoder(path @ (encoded + self.embed_pitch(pitch)), in_mel)
        return losses | {
            "mel": F.mse_loss(made[in_mel], mel[in_mel]),
            "duration": F.mse_loss(predicted[in_text][:, 0], path.sum(1)[in_text].log1p()),
            "pitch": F.mse_loss(predicted[in_text][:, 1:], pitch[in_text]),
        }

    @torch.no_grad()
    def speak(self, ids, speaker=0):
        """Return a text's mel, of shape (frames, bins), for a HiFi-GAN to make audible."""
        x = (self.embed.weight[ids] + self.speakers.weight[speaker])[None]
        encoded = self.encoder(x, x.new_ones(x.shape[:2]))
        log_durations, pitch = self.prosody(encoded, x.new_ones(x.shape[:2])).split(1, 2)
        durations = log_durations.flatten().expm1().round().clamp(min=0).long()
        x = (encoded + self.embed_pitch(pitch)).repeat_interleave(durations, 1)
        return self.decoder(x, x.new_ones(x.shape[:2]))[0] * self.std + self.mean


def mask(lengths):
    return torch.arange(lengths.max(), device=lengths.device) < lengths[:, None]


def path_of(durations):
    ends = durations.cumsum(1)[:, None]
    frames = torch.arange(ends.max(), device=ends.device)[:, None]
    return ((ends - durations[:, None] <= frames) & (frames < ends)).float()


def forward_sum(scores, frames, tokens):
    """Sum over all monotonic alignments: it is CTC, with the tokens' positions as labels."""
    log_probs = F.pad(scores, (1, 0), value=-1).log_softmax(2).transpose(0, 1)
    positions = torch.arange(1, scores.shape[2] + 1, device=scores.device).expand(len(scores), -1)
    return F.ctc_loss(log_probs, positions, frames, tokens, zero_infinity=True)


def best_path(scores, frames, tokens):
    """Find the likeliest alignment in which each frame stays on its token or takes the next."""
    total = scores.detach().cpu().numpy().copy()
    total[:, 0, 1:] = -np.inf
    for t in range(1, total.shape[1]):
        total[:, t, 0] += total[:, t - 1, 0]
        total[:, t, 1:] += np.maximum(total[:, t - 1, 1:], total[:, t - 1, :-1])
    path, rows = np.zeros_like(total), np.arange(len(total))
    frames, token = frames.cpu().numpy(), tokens.cpu().numpy() - 1
    for t in reversed(range(total.shape[1])):
        path[rows, t, token] = inside = t < frames
        token = token - (
            inside & (token > 0) & (total[rows, t - 1, token - 1] > total[rows, t - 1, token])
        )
    return torch.from_numpy(path).to(scores.device)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("work", type=Path, help="a folder for the store and the model")
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--max-frames", type=int, default=16000, help="in a batch, with padding")
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--say", help="a text to make a mel of; by default the corpus's first")
    parser.add_argument("--durations", action="store_true", help="align while preparing instead")
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)

    recipe = voxmill.recipe("tts", {"text.alignments": "learn"} if args.durations else {})
    store = voxmill.prepare(args.corpus, args.work / "tts.store", recipe)
    store.recipe.save(args.work / "voice.toml")
    train, _ = store.split(valid=0)  # without what the corpus itself holds out
    fields = ["tokens", "mel", "pitch", "durations" if args.durations else "prior"]
    loader = voxmill.Loader(
        train, max_frames=args.max_frames, fields=fields, framework="torch", device=device
    )
    model = FastPitch(store.recipe, args.width).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-3)

    for epoch in range(args.epochs):
        means = {}
        for batch in loader:
            losses = model(batch)
            optimiser.zero_grad()
            sum(WEIGHTS.get(name, 1) * loss for name, loss in losses.items()).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            for name, loss in losses.items():
                means[name] = means.get(name, 0) + loss.item() / len(loader)
        print(f"epoch {epoch}", *(f"{name} {mean:.3f}" for name, mean in means.items()), sep="  ")
        torch.save(model.state_dict(), args.work / "fastpitch.pt")

    # Inference needs the saved recipe, and not the store.
    ids = voxmill.recipe(args.work / "voice.toml").encode(args.say or store[0]["text"])
    np.save(args.work / "said.npy", model.speak(ids).cpu().numpy())


if __name__ == "__main__":
    main()
