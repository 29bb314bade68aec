"""Transformers' `Trainer` and `Seq2SeqTrainer`, with Loaders as their datasets."""

from voxmill._base.errors import require

require("transformers", "transformers")
require("accelerate", "transformers")

from voxmill.compat.transformers._trainer import Seq2SeqTrainer, Trainer  # noqa: E402

__all__ = ["Seq2SeqTrainer", "Trainer"]
