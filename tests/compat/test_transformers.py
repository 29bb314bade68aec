"""Transformers' Trainers with Loaders, on small models of the real classes."""

import json
import re
import shutil

import numpy as np
import pytest
import soundfile
from ranks import torchrun
from train_with_transformers import arguments, loader, predictions, train, trainer, wav2vec2

import voxmill
from support import DEMO, ROOT, write_list

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore")]
NOTES = {"a": 400, "b": 900, "c": 2000}
LABEL = {"features.label.kind": "label", "features.label.column": "first"}


@pytest.fixture(scope="module")
def tunes(tmp_path_factory):
    """23 clips in which each letter is a tone."""
    folder, random, lines = tmp_path_factory.mktemp("tunes"), np.random.default_rng(0), []
    for number in range(23):
        text = "".join(random.permutation([*NOTES])[: 1 + number % 3])
        time = np.arange(random.integers(1000, 1400)) / 16000
        tones = np.concatenate([0.3 * np.sin(2 * np.pi * NOTES[note] * time) for note in text])
        soundfile.write(folder / f"t{number:02}.wav", tones, 16000)
        lines.append(f"t{number:02}.wav,{text},{text[0]}")
    write_list(folder, ["audio,text,first", *lines])
    settings = LABEL | {"features.audio.standardise": True, "text.language": "en"}
    return voxmill.prepare(folder, folder.with_suffix(".store"), voxmill.recipe("audio", settings))


def greedy(recipe, logits):
    best = logits.argmax(-1)
    return recipe.decode(best[(best != 0) & (np.diff(best, prepend=-1) != 0)])


def test_wav2vec2_learns_with_ctc_and_its_recipe_is_saved(tunes, tmp_path):
    def errors(prediction):
        heard = [greedy(tunes.recipe, logits) for logits in prediction.predictions]
        return {"wrong": sum(map(str.__ne__, heard, prediction.fields["text"]))}

    options = {"eval_dataset": {"a": loader(tunes, 23), "b": loader(tunes, 1)}}
    options["compute_metrics"] = errors
    run = trainer(
        wav2vec2(tunes), tmp_path, loader(tunes), options, learning_rate=5e-3, max_steps=150
    )
    before, _, after = run.evaluate(), run.train(), run.evaluate()
    assert after["eval_a_loss"] < 0.1 * before["eval_a_loss"]
    assert after["eval_a_loss"] == pytest.approx(after["eval_b_loss"], rel=1e-3)
    assert (after["eval_a_wrong"], after["eval_b_wrong"]) == (0, 0)
    assert before["eval_a_wrong"] == before["eval_b_wrong"] > 15  # padding adds no letters
    run.save_model()
    assert voxmill.recipe(tmp_path / "recipe.toml").symbols == tunes.recipe.symbols


def test_a_classifier_learns_a_column_and_gets_its_names(tunes, tmp_path):
    model = wav2vec2(tunes, "SequenceClassification", num_labels=3)
    singles = tunes.filter(max_samples=1400)
    batches = loader(singles, target="label", format="transformers")
    run = trainer(model, tmp_path, batches, learning_rate=5e-3, max_steps=40)
    before, _, after = run.predict(batches), run.train(), run.predict(batches)
    assert after.metrics["test_loss"] < 0.3 * before.metrics["test_loss"]
    heard = [model.config.id2label[number] for number in after.predictions.argmax(-1)]
    assert heard == [row["first"] for row in singles]


def weights(model):
    import torch

    return torch.cat([each.detach().flatten() for each in model.parameters()])


def test_the_steps_are_those_of_a_plain_loop(tunes, tmp_path):
    import torch

    still = dict.fromkeys(("hidden_dropout", "attention_dropout", "activation_dropout"), 0.0)
    still |= {"final_dropout": 0.0, "layerdrop": 0.0, "ctc_loss_reduction": "mean"}
    plain, model = wav2vec2(tunes, **still), wav2vec2(tunes, **still)
    options = {"optim": "sgd", "max_grad_norm": 0, "gradient_accumulation_steps": 4}
    trainer(
        model, tmp_path, loader(tunes), learning_rate=0.01, num_train_epochs=2, **options
    ).train()
    twin = voxmill.Loader(
        tunes, 4, fields=["audio", "tokens"], format="transformers", framework="torch"
    )
    groups = [part for epoch in (list(twin), list(twin)) for part in (epoch[:4], epoch[4:])]
    for step, group in enumerate(groups):
        optimiser = torch.optim.SGD(plain.parameters(), 0.01 * (1 - step / 4))
        optimiser.zero_grad()
        torch.stack([plain(**batch).loss for batch in group]).mean().backward()
        optimiser.step()
    torch.testing.assert_close(weights(model), weights(plain))


@pytest.mark.parametrize("accumulated", [1, 4])
def test_a_run_resumes_exactly_from_every_step_and_reads_no_batch_twice(
    tunes, tmp_path, monkeypatch, accumulated
):
    from voxmill._loading.collate import Collator

    loaded, load = [], Collator.load
    monkeypatch.setattr(Collator, "load", lambda *given: loaded.append(1) or load(*given))

    def run(folder, checkpoint=None, **saving):
        options = {"num_train_epochs": 2, "gradient_accumulation_steps": accumulated}
        options |= {"eval_strategy": "epoch", "learning_rate": 1e-3, **saving}
        model, valid = wav2vec2(tunes), {"eval_dataset": loader(tunes[:1])}
        trainer(model, folder, loader(tunes, 5), valid, **options).train(checkpoint)
        return weights(model)

    unbroken = run(tmp_path, save_strategy="steps", save_steps=1)
    used = {1: range(1, 11), 4: [4, 5, 9, 10]}[accumulated]
    for step, batches in enumerate(used, 1):
        loaded.clear()
        assert run(tmp_path / "again", str(tmp_path / f"checkpoint-{step}")).equal(unbroken), step
        assert len(loaded) == 10 - batches + 2 - batches // 5  # and one for each evaluation
    (tmp_path / f"checkpoint-{len(used)}/trainer_state.json").write_text('{"glo')
    (tmp_path / f"checkpoint-{len(used)}/model.safetensors").write_text("")
    assert run(tmp_path, True).equal(unbroken)


@pytest.mark.parametrize(("before", "after"), [(1, 4), (4, 1)])
def test_max_steps_is_reached_with_other_accumulation(tunes, tmp_path, before, after):
    def steps(accumulated, most, checkpoint=None):
        options = {"gradient_accumulation_steps": accumulated, "save_strategy": "steps"}
        run = trainer(wav2vec2(tunes), tmp_path, loader(tunes), max_steps=most, **options)
        return run.train(checkpoint).global_step

    assert (steps(before, 3), steps(after, 9, True), steps(after, 9, True)) == (3, 9, 9)


def test_a_checkpoint_within_a_step_has_the_position_before_it(tunes, tmp_path):
    import transformers

    class Interrupt(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, **_):
            if state.global_step in (2, 6):
                run._save_checkpoint(run.model, None)  # as enable_jit_checkpoint does

    run = trainer(wav2vec2(tunes), tmp_path, loader(tunes), {"callbacks": [Interrupt]}, max_steps=7)
    run.train()
    saved = [
        json.loads((tmp_path / f"checkpoint-{n}/loader_state.json").read_text()) for n in (2, 6)
    ]
    twin = iter(loader(tunes))
    rows = len(next(twin)["id"] + next(twin)["id"])
    assert [(each["epoch"], each["offset"]) for each in saved] == [(0, rows), (1, 0)]


def test_two_processes_evaluate_and_resume_as_one_does(tunes, tmp_path):
    alone = train(tunes, tmp_path / "one")
    torchrun(2, ROOT / "tests/train_with_transformers.py", tunes.path, tmp_path)
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    for found in ranks:
        for (ids, loss, logits), own in zip(
            found["predicted"], predictions(tunes, tmp_path), strict=True
        ):
            assert ids == own[0] == tunes.ids[: len(ids)]
            assert loss == pytest.approx(own[1], rel=1e-5)
            np.testing.assert_allclose(logits, own[2], atol=1e-4)

    def seen(*runs):
        return sorted((epoch, name) for run in runs for epoch, names, _ in run for name in names)

    everything = sorted((epoch, name) for epoch in range(2) for name in tunes.ids)
    assert seen(alone) == seen(*(found["whole"] for found in ranks)) == everything
    assert seen(alone[:6], *(found["resumed"] for found in ranks)) == everything
    rest = train(tunes, tmp_path / "rest", tmp_path / "two/checkpoint-2")
    assert seen(*(found["whole"][:4] for found in ranks), rest) == everything
    for run in (rest, ranks[0]["resumed"]):  # the rate falls evenly, to 0 after the last step
        rates = sorted({rate for _, _, rate in run[2:]})
        np.testing.assert_allclose(rates, rates[0] * np.arange(1, len(rates) + 1))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"per_device_train_batch_size": 16}, "is 16, but the Loader's batch_size is 4"),
        ({"data_seed": 3}, "the Loader's seed is 0"),
        ({"dataloader_drop_last": True}, "the Loader's drop_last is False"),
        ({"auto_find_batch_size": True}, "auto_find_batch_size has no use"),
        ({"train_sampling_strategy": "group_by_length"}, "by length already"),
        ({"batch_eval_metrics": True}, "preprocess_logits_for_metrics"),
        ({"accelerator_config": {"split_batches": True}}, "Unset split_batches"),
        ({"options": {"data_collator": list}}, "Leave data_collator out"),
    ],
)
def test_arguments_that_would_be_ignored_are_refused(tunes, tmp_path, changes, message):
    with pytest.raises(voxmill.UsageError, match=message):
        trainer(wav2vec2(tunes), tmp_path, loader(tunes), **changes)


def test_what_does_not_fit_is_refused_with_the_remedy(tunes, store, tmp_path):
    import transformers

    def refused(message, model=None, train=None, **options):
        with pytest.raises(voxmill.UsageError, match=message):
            trainer(model or wav2vec2(tunes), tmp_path, train or loader(tunes), options)

    refused(r"voxmill\.Loader\(store", train=tunes)
    refused("Leave both out", train=loader(tunes, rank=1, world_size=2))
    refused("format='transformers'", train=voxmill.Loader(tunes, 4, format="nemo"))
    refused(r"'tokens'\] or fields=\['audio', 'label'\]", train=voxmill.Loader(tunes, 4))
    refused("trains on labels", train=voxmill.Loader(tunes, 4, fields=["audio"]))
    refused("takes input_values.*the recipe audio", train=voxmill.Loader(store, 4))
    refused(f"vocab_size={len(tunes.recipe.symbols)}", wav2vec2(tunes, vocab_size=3))
    refused(
        "the symbol 'a'.*pad_token_id=0",
        wav2vec2(tunes, pad_token_id=tunes.recipe.symbols.index("a")),
    )
    refused("to keep its head", wav2vec2(tunes, vocab_size=32))
    refused("takes tokens", train=loader(tunes, target="label"))
    refused("takes classes", wav2vec2(tunes, "SequenceClassification"))
    for table in ({"num_labels": 2}, {"id2label": dict(enumerate("cba"))}):
        model = wav2vec2(tunes, "SequenceClassification", **table)
        refused("num_labels=3", model, loader(tunes, target="label"))
    extractor = transformers.Wav2Vec2FeatureExtractor
    refused("standardise=false", processing_class=extractor(do_normalize=False))
    refused("audio.rate=8000", processing_class=extractor(sampling_rate=8000))
    refused("drop_last", eval_dataset=loader(tunes, drop_last=True))
    refused("augment=False", eval_dataset=loader(tunes, augment={"speed": [0.9]}))
    refused("no weights", eval_dataset=loader(voxmill.mix([tunes[:9], tunes[9:]], [9, 1])))
    other = voxmill.prepare(DEMO, tmp_path / "other", "audio")
    refused("in training and", wav2vec2(other), loader(other), eval_dataset=loader(tunes))
    raw = wav2vec2(other, name_or_path="a/checkpoint")
    refused("standardise=true", raw, loader(other))


def test_a_checkpoint_of_other_data_is_refused_unless_the_position_is_ignored(tunes, tmp_path):
    trainer(wav2vec2(tunes), tmp_path, loader(tunes), max_steps=1, save_strategy="steps").train()
    with pytest.raises(voxmill.UsageError, match=r"batch_size was 4.*ignore_data_skip=True"):
        trainer(wav2vec2(tunes), tmp_path, loader(tunes, 5), max_steps=2).train(True)
    run = trainer(wav2vec2(tunes), tmp_path, loader(tunes, 5), max_steps=2, ignore_data_skip=True)
    assert run.train(True).global_step == 2


def test_resuming_needs_a_checkpoint_and_works_for_other_datasets(tunes, tmp_path):
    with pytest.raises(voxmill.UsageError, match="no whole checkpoint"):
        trainer(wav2vec2(tunes), tmp_path, loader(tunes)).train(True)
    rows = [{"input_values": tunes[0]["audio"], "labels": [2, 3]}] * 2
    trainer(wav2vec2(tunes), tmp_path, rows, max_steps=1, save_strategy="steps").train()
    assert trainer(wav2vec2(tunes), tmp_path, rows, max_steps=2).train(True).global_step == 2


def test_the_stock_trainer_names_the_remedy(tunes, tmp_path):
    import transformers

    batches = loader(tunes).as_torch_loader()
    for dataset in (loader(tunes), batches, batches.dataset):
        stock = transformers.Trainer(wav2vec2(tunes), arguments(tmp_path), train_dataset=dataset)
        with pytest.raises(voxmill.UsageError, match=r"voxmill\.compat\.transformers\.Trainer"):
            stock.train()


@pytest.mark.parametrize("name", ["w2v-bert", "ParakeetForCTC", "ParakeetForTDT"])
def test_models_of_spectrograms_take_their_recipes(tmp_path, name):
    import transformers

    recipe = "w2v-bert" if name == "w2v-bert" else "parakeet"
    store = voxmill.prepare(
        DEMO, tmp_path / "s", voxmill.recipe(recipe, {"text.front_end": "characters"})
    )[:3]
    size = len(store.recipe.symbols)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    sizes["num_hidden_layers"] = 1
    if name == "w2v-bert":
        model = transformers.Wav2Vec2BertForCTC(
            transformers.Wav2Vec2BertConfig(**sizes, vocab_size=size)
        )
    else:
        kind = getattr(transformers, name)
        own = {"pad_token_id": 0, "vocab_size": size}
        if name != "ParakeetForCTC":
            own |= {"vocab_size": size + 1, "blank_token_id": size, "decoder_hidden_size": 8}
        sizes |= {"subsampling_factor": 2, "subsampling_conv_channels": 4}
        model = kind(kind.config_class(encoder_config=sizes, **own))
    run = trainer(model, tmp_path, voxmill.Loader(store, 3), max_steps=1)
    assert np.isfinite(run.train().training_loss)
    losses = [run.evaluate(voxmill.Loader(store, rows))["eval_loss"] for rows in (1, 3)]
    assert losses[0] == pytest.approx(losses[1], rel=0.02)


def test_whisper_decodes_each_row_in_its_own_language_and_task(tmp_path):
    import transformers

    from voxmill.compat.transformers import Seq2SeqTrainer

    name, cells = (
        "openai/whisper-tiny",
        [("de", "transcribe"), ("en", "transcribe"), ("fr", "translate")],
    )
    shutil.copytree(DEMO / "wavs", tmp_path / "wavs")
    lines = [f"wavs/mill-0{n}.wav,The mill.,{a},{b}" for n, (a, b) in enumerate(cells, 1)]
    write_list(tmp_path, ["audio,text,language,task", *lines])
    store = voxmill.prepare(
        tmp_path, tmp_path.with_suffix(".store"), voxmill.recipe("whisper", {"text.model": name})
    )
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    expected = []
    for row, (language, task) in zip(
        voxmill.Loader(store, 1, shuffle=False, framework="torch"), cells, strict=True
    ):
        ids = model.generate(row["mel"].mT, language=language, task=task, max_new_tokens=6)
        expected.append(store.recipe.decode(ids[0]))
    run = Seq2SeqTrainer(model, arguments(tmp_path, predict_with_generate=True))
    unlabelled = voxmill.prepare(tmp_path, tmp_path.with_suffix(".plain"), "whisper")
    for source, fields in [(store, None), (unlabelled, None)]:
        found = run.predict(voxmill.Loader(source, 3, fields=fields), max_new_tokens=6)
        assert [store.recipe.decode(ids) for ids in found.predictions] == expected
    told = run.predict(
        voxmill.Loader(store[:1], 1, fields=["mel"]), max_new_tokens=6, language="en"
    )
    assert store.recipe.decode(told.predictions[0]) != expected[0]


def test_the_manuals_programs_run(tmp_path, monkeypatch):
    """They are marked `py`, so that the quick tests, which lack Transformers, leave them out."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DEMO, "corpus")
    programs = re.findall(r"```py\n(.*?)```", (ROOT / "docs/trainers.md").read_text(), re.DOTALL)
    exec("\n".join(programs), defined := {})
    assert defined["trainer"].state.log_history[-1]["eval_wer"] < 1
    assert voxmill.recipe("tuned/recipe.toml").name == "whisper"
