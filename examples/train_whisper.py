"""Fine-tune Whisper on voxmill's features and tokens, and save it for Transformers to load."""

import argparse
from pathlib import Path

import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import voxmill

IGNORED = -100  # by Transformers' losses


def inputs(batch):
    """Return the model's arguments. Tokens start with the mark that the model adds by itself."""
    return {"input_features": batch["mel"].mT, "labels": batch["tokens"][:, 1:].contiguous()}


@torch.no_grad()
def validate(model, loader):
    """Return the loss for each token."""
    model.eval()
    total = count = 0
    for batch in loader:
        tokens = (batch["tokens_lengths"] - 1).sum().item()
        total += model(**inputs(batch)).loss.item() * tokens
        count += tokens
    return total / count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("work", type=Path, help="a folder for the store and the model")
    parser.add_argument("--model", default="openai/whisper-tiny", help="a multilingual one")
    parser.add_argument("--language", default="en")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--learning-rate", type=float, default=2e-5)
    parser.add_argument("--valid", type=float, default=0.05, help="the share to validate on")
    parser.add_argument("--freeze-encoder", action="store_true", help="which is much quicker")
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)

    model = WhisperForConditionalGeneration.from_pretrained(args.model).float().to(device)
    if args.freeze_encoder:
        model.freeze_encoder()
    settings = {
        "features.mel.bins": model.config.num_mel_bins,
        "text.model": args.model,
        "text.language": args.language,
        "text.task": "transcribe",
        "features.tokens.pad_value": IGNORED,
        "augment.frequency_masks": 1,
        "augment.time_masks": 1,
        "augment.time_mask_share": 0.05,
    }
    store = voxmill.prepare(
        args.corpus, args.work / "whisper.store", voxmill.recipe("whisper", settings)
    )
    usable = store.filter(max_tokens_length=model.config.max_target_positions)
    train, valid = usable.split(valid=args.valid)
    options = {"batch_size": args.batch_size, "framework": "torch", "device": device}
    loader = voxmill.Loader(train, **options)
    validation = voxmill.Loader(valid, shuffle=False, augment=False, **options)
    optimiser = torch.optim.AdamW(model.parameters(), args.learning_rate)

    print(f"epoch 0  validation {validate(model, validation):.3f}")
    for epoch in range(1, args.epochs + 1):
        model.train()
        mean = 0
        for batch in loader:
            loss = model(**inputs(batch)).loss
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            mean += loss.item() / len(loader)
        print(f"epoch {epoch}  loss {mean:.3f}  validation {validate(model, validation):.3f}")

    model.save_pretrained(args.work / "whisper")
    WhisperProcessor.from_pretrained(args.model).save_pretrained(args.work / "whisper")

    batch = next(iter(validation))
    heard = model.generate(batch["mel"][:1].mT, language=args.language, task="transcribe")
    print("Said: ", store.recipe.decode(batch["tokens"][0].tolist()))
    print("Heard:", store.recipe.decode(heard[0].tolist()))


if __name__ == "__main__":
    main()
