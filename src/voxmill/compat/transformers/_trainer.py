"""The Trainers. With any dataset but a Loader, each is just the class that it extends."""

import json
import logging
import math
import re
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from voxmill._base.errors import UsageError, how_to_install
from voxmill.compat._core import Feed, Mix, Store
from voxmill.compat.transformers._batches import Batches, EvaluationBatches, TrainingBatches
from voxmill.compat.transformers._evaluation import evaluate
from voxmill.compat.transformers._model import ModelInputs

_POSITION, _RECIPE, _TRAINER_STATE = "loader_state.json", "recipe.toml", "trainer_state.json"
_HOOKS = ("_init_training_state", "_run_epoch", "get_resumed_dataloader")
# Training arguments that a Loader has its own for.
_SHARED = {"dataloader_drop_last": "drop_last", "data_seed": "seed"}
# Those that must stay at their defaults, and why.
_UNUSED = {
    "auto_find_batch_size": "The Loader decides the batches' sizes",
    "train_sampling_strategy": "The Loader groups utterances by length already",
    "sortish_sampler": "The Loader groups utterances by length already",
    "batch_eval_metrics": "To save memory, give preprocess_logits_for_metrics",
    "eval_do_concat_batches": "Predictions are given as one array, in the store's order",
}


@dataclass
class _Resumed:
    """Where a run goes on, in the lengths that epochs have on this run's processes."""

    epoch: int
    updates_done: int  # of that epoch
    steps_left: int  # its batches
    shift: int  # the updates that so much data would have taken now, less those that it took


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """`transformers.Trainer`, whose datasets may be Loaders.

    A Loader decides its batches and their order. The Trainer gives it the rank, saves its position
    in each checkpoint and its recipe beside the model, and evaluates on each utterance once.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if not all(hasattr(transformers.Trainer, name) for name in _HOOKS):
            raise UsageError(
                f"voxmill's Trainer does not work with transformers {transformers.__version__}. "
                f"{how_to_install('transformers')}."
            )
        super().__init__(*args, **kwargs)
        self._training: TrainingBatches | None = None
        self._resumed: _Resumed | None = None
        self._before_step: tuple[int, dict[str, Any]] | None = None
        self._checkpoint: Path | None = None
        # Each Loader is tried now, so that a mistake is not found only after an epoch.
        if self._is_ours(self.train_dataset):
            Trainer.get_train_dataloader(self)
        several = isinstance(self.eval_dataset, dict)
        for source in self.eval_dataset.values() if several else [self.eval_dataset]:
            if self._is_ours(source):
                Trainer.get_test_dataloader(self, source)

    # From a Loader to batches

    def _is_ours(self, source: Any) -> bool:
        if isinstance(source, Mix) or (isinstance(source, Store) and not self._has_collator):
            raise UsageError(
                "The Trainer takes a Loader, which says how large a batch is. Give it "
                "voxmill.Loader(store, batch_size=16)."
            )
        return Feed.takes(source)

    @property
    def _has_collator(self) -> bool:
        """Whether the collator is the user's, and not one that the Trainer has filled in."""
        collator = self.data_collator
        is_filled_in = type(collator) is transformers.DataCollatorWithPadding
        return not is_filled_in and collator is not transformers.default_data_collator

    def _batches(self, kind: type[Batches], source: Any, size_argument: str) -> Any:
        args = self.args
        feed = Feed(source, (args.process_index, args.world_size))
        self._refuse_conflicts(feed, size_argument)
        feed.threads = max(feed.threads, args.dataloader_num_workers)
        if args.dataloader_num_workers:
            feed.prefetch = args.dataloader_num_workers * (args.dataloader_prefetch_factor or 2)
        model = self.accelerator.unwrap_model(self.model, keep_torch_compile=False)
        only_named = args.remove_unused_columns
        inputs = ModelInputs(
            feed, model, self.processing_class, self.label_names, only_named=only_named
        )
        if inputs.format and isinstance(model, transformers.PreTrainedModel):
            # Whisper and the CTC models take num_items_in_batch, but do not divide by it. The
            # Trainer would then multiply their loss by the processes and the accumulated batches.
            self.model_accepts_loss_kwargs = False
        return kind(feed, inputs, pin_memory=args.dataloader_pin_memory)

    def _refuse_conflicts(self, feed: Feed, size_argument: str) -> None:
        args, defaults = self.args, {each.name: each.default for each in fields(self.args)}
        given = {
            name: getattr(args, name)
            for name in (size_argument, *_SHARED, *_UNUSED)
            if name in defaults and getattr(args, name) != defaults[name]
        }
        shared = {size_argument: "batch_size"} | (_SHARED if "train" in size_argument else {})
        for name, value in given.items():
            if name in _UNUSED:
                raise UsageError(f"{name} has no use with a Loader. {_UNUSED[name]}. Unset it.")
            if name in shared and value != (own := feed.arguments[shared[name]]):
                raise UsageError(
                    f"{name} is {value}, but the Loader's {shared[name]} is {own}, and the Loader "
                    f"makes the batches. Set it there, and leave {name} out."
                )
        for name in ("split_batches", "dispatch_batches"):
            if getattr(self.accelerator, name):
                raise UsageError(f"Each process makes its own batches of a Loader. Unset {name}.")
        if self.get_tp_size() * self.get_cp_size() * self.get_sp_size() > 1:
            raise UsageError(
                "Each process makes its own batches of a Loader, but tensor, context and sequence "
                "parallelism need several to have the same. Use DDP, FSDP or DeepSpeed's ZeRO."
            )
        if self._has_collator:
            raise UsageError("A Loader pads its own batches. Leave data_collator out.")

    def get_train_dataloader(self) -> Any:
        self._training = None
        if not self._is_ours(self.train_dataset):
            return super().get_train_dataloader()
        size = "per_device_train_batch_size"
        batches = self._training = self._batches(TrainingBatches, self.train_dataset, size)
        batches.inputs.check_labels(self.processing_class)
        has_own_loss = type(self).compute_loss is not transformers.Trainer.compute_loss
        if not (has_own_loss or self.compute_loss_func):
            batches.inputs.require_labels()
        return batches

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        source = self.eval_dataset if eval_dataset is None else eval_dataset
        source = self.eval_dataset[source] if isinstance(source, str) else source
        if self._is_ours(source):
            return self.get_test_dataloader(source)
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not self._is_ours(test_dataset):
            return super().get_test_dataloader(test_dataset)
        batches = self._batches(EvaluationBatches, test_dataset, "per_device_eval_batch_size")
        batches.feed.require_each_once()
        batches.inputs.check_labels(self.processing_class, self._training and self._training.feed)
        return batches

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        options = (description, prediction_loss_only, ignore_keys, metric_key_prefix)
        if not isinstance(dataloader, EvaluationBatches):
            return super().evaluation_loop(dataloader, *options)
        metrics = super().evaluation_loop([], *options).metrics  # which makes the model ready
        if prediction_loss_only is None:
            prediction_loss_only = self.args.prediction_loss_only
        # wav2vec 2.0 draws numbers even now, which a run resumed just before this would not.
        with torch.random.fork_rng(devices=[]):
            output = evaluate(self, dataloader, prediction_loss_only, ignore_keys)
        for key, value in output.metrics.items():
            is_prefixed = key.startswith(f"{metric_key_prefix}_")
            metrics[key if is_prefixed else f"{metric_key_prefix}_{key}"] = value
        return output._replace(metrics=metrics)

    # Saving

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Save the recipe too: first, since the base may push the folder to the hub."""
        try:
            if self._training and self.args.should_save:
                folder = Path(output_dir or self.args.output_dir)
                folder.mkdir(parents=True, exist_ok=True)
                self._training.feed.recipe.save(folder / _RECIPE)
        finally:  # a recipe.toml that the user wrote is not replaced, but must not cost the model
            super().save_model(output_dir, _internal_call)

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> Any:
        if self._training:
            self._before_step = self.state.global_step, self._training.position
        return super().get_batch_samples(*args, **kwargs)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        """Save the position first, since the Trainer's own state marks a checkpoint as whole."""
        if self._training and self.args.should_save:
            step, position = self.state.global_step, self._training.position
            if self._before_step and self._before_step[0] == step:  # as on SIGTERM, within a step
                position = self._before_step[1]
            folder = Path(self._get_output_dir(trial=trial), f"checkpoint-{step}")
            folder.mkdir(parents=True, exist_ok=True)
            (folder / _POSITION).write_text(json.dumps(position))
        super()._save_checkpoint(model, trial)

    # Resuming

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        if self._is_ours(self.train_dataset):
            if resume_from_checkpoint is True:
                resume_from_checkpoint = _last_whole_checkpoint(Path(self.args.output_dir))
            self._checkpoint = Path(resume_from_checkpoint) if resume_from_checkpoint else None
        return super().train(resume_from_checkpoint, *args, **kwargs)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        """Count the Loader's own utterances, and the steps that a resumed run has left."""
        values = super().set_initial_training_values(args, dataloader)
        self._resumed = self._before_step = None
        if not isinstance(dataloader, TrainingBatches):
            return values
        epochs, updates, _, _, _, steps, max_steps = values
        if self._checkpoint and not args.ignore_data_skip:
            epoch, left = _restore(dataloader, self._checkpoint)
            done = json.loads((self._checkpoint / _TRAINER_STATE).read_text())["global_step"]
            updates_left = math.ceil(left / args.gradient_accumulation_steps)
            shift = 0 if args.max_steps > 0 else (epoch + 1) * updates - updates_left - done
            max_steps -= shift
            epochs = epoch + 1 + math.ceil(max(0, max_steps - done - updates_left) / updates)
            if done >= max_steps:
                epochs = epoch
            self._resumed = _Resumed(epoch, max(0, updates - updates_left), left, shift)
        rows = len(dataloader.dataset)
        return epochs, updates, rows, rows * max_steps / updates, rows // updates, steps, max_steps

    def _init_training_state(self, *args: Any, **kwargs: Any) -> Any:
        counted = super()._init_training_state(*args, **kwargs)
        if (resumed := self._resumed) is None:
            return counted
        return resumed.epoch, resumed.updates_done * self.args.gradient_accumulation_steps

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, TrainingBatches):  # which is at its place already
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def _run_epoch(self, **arguments: Any) -> None:
        if (resumed := self._resumed) and arguments["epoch"] == resumed.epoch:
            accumulated = self.args.gradient_accumulation_steps
            steps = resumed.updates_done * accumulated + resumed.steps_left
            updates = math.ceil(steps / accumulated)
            arguments |= {"steps_in_epoch": steps, "num_update_steps_per_epoch": updates}
        super()._run_epoch(**arguments)

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        """On another number of processes, go on from the same point of the schedule."""
        shift = self._resumed.shift if self._resumed and self.lr_scheduler is None else 0
        scheduler = super().create_scheduler(num_training_steps + shift, optimizer)
        if shift and isinstance(scheduler, torch.optim.lr_scheduler.LambdaLR):
            scheduler.lr_lambdas = [partial(_shifted, each, shift) for each in scheduler.lr_lambdas]
        return scheduler


class Seq2SeqTrainer(Trainer, transformers.Seq2SeqTrainer):  # type: ignore[misc]
    """`transformers.Seq2SeqTrainer`, whose datasets may be Loaders.

    With `predict_with_generate`, Whisper decodes each row in its own language and task.
    """


def _shifted(factor: Any, shift: int, step: int) -> Any:
    return factor(step + shift)


def _restore(batches: TrainingBatches, checkpoint: Path) -> tuple[int, int]:
    """Load a checkpoint's position. Return the epoch to go on with, and the steps left of it."""
    sampler, other = batches.feed.sampler, "ignore_data_skip=True starts the epoch afresh"
    if not (checkpoint / _POSITION).exists():
        raise UsageError(f"{checkpoint} has no {_POSITION}: no Loader's run saved it. {other}.")
    try:
        sampler.restore(json.loads((checkpoint / _POSITION).read_text()))
    except (UsageError, json.JSONDecodeError) as error:
        why = str(error).partition(". Make the loader")[0]
        raise UsageError(
            f"{checkpoint} cannot be resumed. {why}. Make the Loader as it was; or else {other}."
        ) from None
    left = sampler.steps_left
    return (sampler.epoch, left) if left else (sampler.epoch + 1, len(sampler))


def _last_whole_checkpoint(folder: Path) -> str:
    """Pass over any checkpoint whose writing was cut short."""
    found = {
        int(match[1]): path
        for path in folder.glob("checkpoint-*")
        if (match := re.fullmatch(r"checkpoint-(\d+)", path.name))
    }
    for _, path in sorted(found.items(), reverse=True):
        try:
            json.loads((path / _TRAINER_STATE).read_text())
        except (OSError, ValueError):
            logging.getLogger("voxmill").warning(f"{path} is incomplete, and is passed over.")
        else:
            return str(path)
    raise UsageError(f"{folder} has no whole checkpoint. Train without resuming.")
