"""Fine-tune Whisper on a mix of languages. Run it again to resume; use torchrun for more GPUs."""

import re
from pathlib import Path

import jiwer
import transformers as hf

import voxmill
from voxmill.compat.transformers import Seq2SeqTrainer

parser = hf.HfArgumentParser(hf.Seq2SeqTrainingArguments, description=__doc__)
parser.add_argument("corpora", nargs="+", metavar="LANGUAGE=CORPUS")
parser.add_argument("--model", default="openai/whisper-tiny", help="a multilingual one")
parser.add_argument("--batch_size", type=int, default=16, help="for each process")
parser.set_defaults(learning_rate=1e-5, eval_strategy="epoch", predict_with_generate=True)
args, own = parser.parse_args_into_dataclasses()
model = hf.WhisperForConditionalGeneration.from_pretrained(own.model, dtype="float32")
processor, work = hf.WhisperProcessor.from_pretrained(own.model), Path(args.output_dir)

train, valid = [], {}
for language, corpus in (each.split("=", 1) for each in own.corpora):
    settings = {"text.model": own.model, "text.language": language}
    recipe = voxmill.recipe("whisper", settings | {"features.mel.bins": model.config.num_mel_bins})
    with args.main_process_first():
        store = voxmill.prepare(corpus, work / f"{language}.store", recipe)
    train.append(store.filter(split=[s for s in store.splits if re.match(r"train(-|$)", s)]))
    held = store.filter(split=[s for s in store.splits if re.match(r"dev|valid(ation)?$", s)])
    assert min(len(train[-1]), len(held)), f"{corpus} needs the splits train and dev."
    valid[language] = voxmill.Loader(held, own.batch_size, fields=["mel", "tokens", "text"])
loader = voxmill.Loader(voxmill.mix(train, weights="seconds", temperature=2), own.batch_size)


def word_error_rate(prediction):
    plain = processor.tokenizer.basic_normalize  # lower case, with no punctuation
    heard = [plain(store.recipe.decode(ids)) for ids in prediction.predictions]
    return {"wer": jiwer.wer([plain(text) for text in prediction.fields["text"]], heard)}


trainer = Seq2SeqTrainer(
    model,
    args,
    train_dataset=loader,
    eval_dataset=valid,
    processing_class=processor,
    compute_metrics=word_error_rate,
)
trainer.train(resume_from_checkpoint=any(work.glob("checkpoint-*/trainer_state.json")))
trainer.save_model()
