"""Evaluation that counts each utterance once, however the processes' batches differ in size."""

from typing import Any, NamedTuple

import numpy as np
from accelerate.utils import gather_object
from transformers import EvalPrediction
from transformers.trainer_pt_utils import nested_numpify
from transformers.trainer_utils import EvalLoopOutput, denumpify_detensorize

from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError
from voxmill.compat._core import IGNORED, Batch
from voxmill.compat.transformers._batches import EvaluationBatches, Part


class _Result(NamedTuple):
    """What the model made of one `Part`, as NumPy arrays."""

    fields: Batch
    predictions: Any
    labels: Any
    inputs: Any
    losses: Any  # the part's, once for each row
    loss_weights: tuple[int, int]


def evaluate(
    trainer: Any, batches: EvaluationBatches, loss_only: bool, ignore_keys: list[str] | None
) -> Any:
    """Run the model on this process's batches, and give every process the whole, in order."""
    args, model = trainer.args, trainer._wrap_model(trainer.model, training=False)
    trainer.callback_handler.eval_dataloader = batches
    generating = getattr(args, "predict_with_generate", False) and not loss_only
    own = []
    for parts in batches.parts(generating=generating):
        if len(parts) > 1 and (trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled):
            raise UsageError(
                "A batch has rows of several tasks, which a sharded model cannot generate in step. "
                "Evaluate each task with a Loader of its own."
            )
        for part in parts:
            result = _run(trainer, model, batches, part, loss_only, ignore_keys)
            if part.is_counted:
                own.append(result)
        trainer.control = trainer.callback_handler.on_prediction_step(
            args, trainer.state, trainer.control
        )

    results: list[_Result] = gather_object(own)
    firsts = [each.fields["index"].reshape(len(each.fields["id"]), -1)[:, 0] for each in results]
    ends = np.cumsum([len(each) for each in firsts])
    places = np.split(np.concatenate(firsts).argsort().argsort(), ends[:-1])
    fields, labels, inputs, losses = (
        _joined([getattr(each, name) for each in results], places)
        for name in ("fields", "labels", "inputs", "losses")
    )
    predictions = _joined([each.predictions for each in results], places, batches.inputs.blank)

    metrics: dict[str, Any] = {}
    has_references = labels is not None or fields.keys() - {"id", "index"}
    if trainer.compute_metrics is not None and predictions is not None and has_references:
        asked = {"inputs": inputs, "losses": losses if "loss" in args.include_for_metrics else None}
        prediction = EvalPrediction(predictions, labels, **asked)
        prediction.fields = fields
        metrics = denumpify_detensorize(trainer.compute_metrics(prediction))
    if losses is not None:
        metrics["loss"] = _mean_loss(results, finite_only=args.logging_nan_inf_filter)
    return EvalLoopOutput(predictions, labels, metrics, int(ends[-1]))


def _run(
    trainer: Any,
    model: Any,
    batches: EvaluationBatches,
    part: Part,
    loss_only: bool,
    ignore_keys: list[str] | None,
) -> _Result:
    arguments, rows, generation = part.arguments, len(part.fields["id"]), {}
    if part.generation:  # what `evaluate` or `predict` was given comes first
        given = getattr(trainer, "_gen_kwargs", {})
        generation = part.generation | {key: v for key, v in given.items() if v is not None}
    weights = batches.inputs.loss_weights(arguments, rows)
    loss, logits, labels = trainer.prediction_step(
        model, dict(arguments), loss_only, ignore_keys=ignore_keys, **generation
    )
    if logits is not None:
        batches.inputs.blank_out_padding(logits, arguments)
        if trainer.preprocess_logits_for_metrics is not None:
            logits = trainer.preprocess_logits_for_metrics(logits, labels)
    inputs = None
    if "inputs" in trainer.args.include_for_metrics:
        inputs = arguments[getattr(trainer.model, "main_input_name", "input_ids")]
    arrays = (None if each is None else nested_numpify(each) for each in (logits, labels, inputs))
    losses = None if loss is None else np.full(rows, loss.item(), np.float32)
    return _Result(part.fields, next(arrays), next(arrays), next(arrays), losses, weights)


def _mean_loss(results: list[_Result], *, finite_only: bool) -> float:
    losses = np.array([each.losses[0] for each in results], np.float64)
    to_sums, terms = np.array([each.loss_weights for each in results]).T
    kept = np.isfinite(losses)
    if not (finite_only and kept.any()):
        kept[:] = True
    return float((losses * to_sums)[kept].sum() / terms[kept].sum())


def _joined(parts: list[Any], places: list[Array], blank: int | None = None) -> Any:
    """Put many results' rows in their places. Padding is -100, or in CTC's logits a `blank`."""
    first = parts[0]
    if first is None:
        return None
    if isinstance(first, dict):
        return {key: _joined([part[key] for part in parts], places) for key in first}
    if isinstance(first, tuple):
        return tuple(_joined(list(each), places) for each in zip(*parts, strict=True))
    if isinstance(first, list):
        rows = [row for part in parts for row in part]
        return [rows[number] for number in np.concatenate(places).argsort()]
    if first.ndim == 0:  # one value for a whole batch, such as a second loss
        return np.array(parts)
    shape = np.max([part.shape[1:] for part in parts], axis=0).astype(int)
    padding = IGNORED if first.dtype.kind in "if" else 0
    whole = np.full((sum(map(len, places)), *shape), padding, first.dtype)
    if blank is not None and whole.ndim == 3:
        whole[:, :, blank] = 0
    for part, own in zip(parts, places, strict=True):
        place: Any = (own, *map(slice, part.shape[1:]))
        whole[place] = part
    return whole
