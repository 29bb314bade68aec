"""Public corpora and trainers' lists in miniature, with the files that lie about in real ones."""

import json
from collections import Counter
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pytest
import soundfile

from voxmill._corpus import read_corpus

A, B = "The kettle is on the stove.", "Well, the gate was left open."
IPA_A, IPA_B = "ðə kˈɛɾəl ɪz ɔnðə stˈoʊv.", "wˈɛl, ðə ɡˈeɪt wʌz lˈɛft ˈoʊpən."
ZH_A, ZH_B = "水壶 在 炉子 上", "院子 的 门 没有 关"
JA_A, JA_B = "やかんは二つあります。", "門が開いたままでした。"
TRN_A = f"{ZH_A}\nshui3 hu2 zai4 lu2 zi5 shang4\nsh ui3 h u2 z ai4 l u2 z iy5 sh ang4"
TRN_B = f"{ZH_B}\nyuan4 zi5 de5 men2 mei2 you3 guan1\nvv van4 z iy5 d e5 m en2 m ei2 ii iu3 g uan1"
CLEANED_A = "wavs/a.wav|marla|EN|two lamps.|_ t uw l ae m p s . _|0 0 2 0 2 0 0 0 0 0|1 2 5 1 1"
CLEANED_B = "wavs/b.wav|tobin|EN|one goat.|_ w ah n g ow t . _|0 0 2 0 0 2 0 0 0|1 3 3 1 1"


def row(audio, text, speaker="default", split=None, start=0, end=None):
    return audio, text, speaker, split, start, end


def recording(name, subset, text_key, *texts, **more):
    """One of GigaSpeech's or WenetSpeech's recordings, whose nth segment is from n to n + 0.5."""
    segments = [
        {"sid": f"{name}_S{n:07}", "begin_time": n, "end_time": n + 0.5, text_key: text}
        | {"subsets": [subset], **more}
        for n, text in enumerate(texts, 1)
    ]
    return {"aid": name, "path": f"audio/{name}.opus", "duration": 4.0, "segments": segments}


# Each corpus's files, then its usable rows, whose clips are made too. A Path is a link's target.
CORPORA = {
    "AISHELL-1 with a clip that has no line": (
        {
            "transcript/aishell_transcript_v0.8.txt": f"BAC009S9001W0001    {ZH_A} ",
            "wav/dev/S9002/BAC009S9002W0001.wav": "",
            "wav/S9001.tar.gz": "",
        },
        row("wav/train/S9001/BAC009S9001W0001.wav", ZH_A, "S9001", "train"),
    ),
    "AISHELL-3 with its other tables": (
        {
            "spk-info.txt": "# name, age group, gender, accent\n\nSSB9001\tB\tfemale\tnorth",
            "train/content.txt": "SSB90010001.wav\t水 shui3 壶 hu2",
            "train/label_train-set.txt": "# Prosody\n\nSSB90010001|shui3 hu2 $|水壶$",
            "test/content.txt": "SSB90020001.wav\t院 yuan4 子 zi5",
        },
        row("train/wav/SSB9001/SSB90010001.wav", "水壶", "SSB9001", "train"),
        row("test/wav/SSB9002/SSB90020001.wav", "院子", "SSB9002", "test"),
    ),
    "aidatatang": (
        {
            "transcript/aidatatang_200_zh_transcript.txt": (
                f"T0055G9001S0001 {ZH_A}\nT0055G9002S0001 {ZH_B}"
            )
        },
        row("corpus/train/G9001/T0055G9001S0001.wav", ZH_A, "G9001", "train"),
        row("corpus/dev/G9002/T0055G9002S0001.wav", ZH_B, "G9002", "valid"),
    ),
    "CMU ARCTIC with two speakers": (
        {
            "cmu_us_mar_arctic/etc/txt.done.data": f'( arctic_z0001 "{A}" )',
            "cmu_us_tob_arctic/etc/txt.done.data": '( arctic_z0001 "Say \\"lamp\\" (twice)." )',
        },
        row("cmu_us_mar_arctic/wav/arctic_z0001.wav", A, "mar"),
        row("cmu_us_tob_arctic/wav/arctic_z0001.wav", 'Say "lamp" (twice).', "tob"),
    ),
    "CSS10": (
        {"transcript.txt": f"see/see_0000.wav|2 Seen.|Zwei Seen.|1.52\ntor/tor_0000.wav|{B}|{B}|2"},
        row("see/see_0000.wav", "Zwei Seen."),
        row("tor/tor_0000.wav", B),
    ),
    "CSS10 in Japanese, whose third field is romanised": (
        {
            "transcript.txt": f"mon/mon_0000.wav|{JA_A}|yakan wa futatsu ari masu 。|1.52\n"
            f"mon/mon_0001.wav|{JA_B}|mon ga hirai ta mama deshi ta 。|2.1"
        },
        row("mon/mon_0000.wav", JA_A),
        row("mon/mon_0001.wav", JA_B),
    ),
    "ESD": (
        {
            "0011/0011.txt": f"0011_000001\t{A}\tNeutral\n0011_000351\t{A}\tAngry",
            "0012/0012.txt": f"0012_000001\t{B}\tNeutral",
        },
        row("0011/Neutral/0011_000001.wav", A, "0011"),
        row("0011/Angry/0011_000351.wav", A, "0011"),
        row("0012/Neutral/0012_000001.wav", B, "0012"),
    ),
    "FLEURS with a lone quote and a sentence read twice": (
        {
            "dev.tsv": "\n".join(
                f'7\t90{n}.wav\t"Go on\tgo on\tg o | o n |\t800\tMALE' for n in "12"
            )
        },
        row("audio/dev/901.wav", "go on", split="valid"),
        row("audio/dev/902.wav", "go on", split="valid"),
    ),
    "GigaSpeech with tags and held-out subsets": (
        {
            "GigaSpeech.json": {
                "dataset": "GigaSpeech",
                "audios": [
                    recording("POD1", "{DEV}", "text_tn", "<MUSIC>", "GO ON", speaker="N/A"),
                    recording("POD2", "{TEST}", "text_tn", "NO <COMMA> GO <PERIOD>", speaker="N/A"),
                ],
            }
        },
        row("audio/POD1.opus", "GO ON", split="valid", start=2, end=2.5),
        row("audio/POD2.opus", "NO, GO.", split="test", start=1, end=1.5),
    ),
    "JVS": (
        {
            "jvs001/parallel100/transcripts_utf8.txt": f"VOICEACTRESS100_001:{JA_A}",
            "jvs001/parallel100/lab/mon/VOICEACTRESS100_001.lab": "0.0 0.3 sil\n0.3 0.4 y",
            "jvs002/parallel100/transcripts_utf8.txt": f"VOICEACTRESS100_001:{JA_A}",
            "jvs002/nonpara30/transcripts_utf8.txt": f"BASIC5000_0001:{JA_B}",
        },
        row("jvs001/parallel100/wav24kHz16bit/VOICEACTRESS100_001.wav", JA_A, "jvs001"),
        row("jvs002/parallel100/wav24kHz16bit/VOICEACTRESS100_001.wav", JA_A, "jvs002"),
        row("jvs002/nonpara30/wav24kHz16bit/BASIC5000_0001.wav", JA_B, "jvs002"),
    ),
    "KSS": (
        {
            "transcript.v.1.4.txt": (
                f"1/1_0000.wav|소 2마리.|소 두 마리.|{normalize('NFD', '소 두 마리.')}|1.5|Cows.\n"
                f"2/2_0000.wav|비가 와.|비가 와.|{normalize('NFD', '비가 와.')}|1.1|It is raining."
            )
        },
        row("1/1_0000.wav", "소 두 마리."),
        row("2/2_0000.wav", "비가 와."),
    ),
    "M-AILABS with a book of mixed readers": (
        {
            "by_book/female/marla/lakes/metadata.csv": "lakes_01_f000001|2 lamps.|Two lamps.",
            "by_book/female/marla/lakes/metadata_mls.json": {
                "lakes_01_f000001.wav": {"original": "2 lamps.", "clean": "Two lamps."}
            },
            "by_book/mix/goats/metadata.csv": f"goats_01_f000001|{B}|{B}",
        },
        row("by_book/female/marla/lakes/wavs/lakes_01_f000001.wav", "Two lamps.", "marla"),
        row("by_book/mix/goats/wavs/goats_01_f000001.wav", B),
    ),
    "MagicData": (
        {
            "train/TRANS.txt": "UtteranceID\tSpeakerID\tTranscription\n5_91_2017.wav\t5_91\t水壶",
            "dev/TRANS.txt": "UtteranceID\tSpeakerID\tTranscription\n5_92_2017.wav\t5_92\t院子",
        },
        row("train/5_91/5_91_2017.wav", "水壶", "5_91", "train"),
        row("dev/5_92/5_92_2017.wav", "院子", "5_92", "valid"),
    ),
    "MLS in Opus, with limited supervision": (
        {
            "metainfo.txt": "SPEAKER | GENDER | PARTITION | MINUTES\n  901 | F | train | 1.50",
            "train/transcripts.txt": "901_50_000000\ttwo lamps",
            "train/limited_supervision/9hr/handles.txt": "901_50_000000",
            "dev/transcripts.txt": "902_51_000000\tone goat",
        },
        row("train/audio/901/50/901_50_000000.opus", "two lamps", "901", "train"),
        row("dev/audio/902/51/902_51_000000.opus", "one goat", "902", "valid"),
    ),
    "OpenSLR's line index": (
        {"line_index.tsv": f"xxf_00001_00000000011\t{A}\nxxf_00002_00000000012\t{B}"},
        row("xxf_00001_00000000011.wav", A),
        row("xxf_00002_00000000012.wav", B),
    ),
    "OpenSLR's utterances, speakers and texts": (
        {"utt_spk_text.tsv": f"00a1b2c3d4\t7e0f1\t{A}\n0fa1b2c3d4\t12e45\t{B}"},
        row("data/00/00a1b2c3d4.flac", A, "7e0f1"),
        row("data/0f/0fa1b2c3d4.flac", B, "12e45"),
    ),
    "Speech Commands": (
        {
            "validation_list.txt": "yes/0b00000b_nohash_0.wav",
            "testing_list.txt": "no/0c00000c_nohash_1.wav",
            "_background_noise_/rain.wav": "",
        },
        row("yes/0a00000a_nohash_0.wav", "yes", "0a00000a", "train"),
        row("no/0a00000a_nohash_0.wav", "no", "0a00000a", "train"),
        row("yes/0b00000b_nohash_0.wav", "yes", "0b00000b", "valid"),
        row("no/0c00000c_nohash_1.wav", "no", "0c00000c", "test"),
    ),
    "ST-CMDS": (
        {"20170001P90001A0001.txt": "水壶", "20170001P90002I0001.txt": "院子"},
        row("20170001P90001A0001.wav", "水壶", "P90001A"),
        row("20170001P90002I0001.wav", "院子", "P90002I"),
    ),
    "THCHS-30 with links": (
        {
            "data/A91_0.wav.trn": TRN_A,
            "data/D9_750.wav.trn": TRN_B,
            "train/A91_0.wav": Path("../data/A91_0.wav"),
            "train/A91_0.wav.trn": Path("../data/A91_0.wav.trn"),
            "test/D9_750.wav": Path("../data/D9_750.wav"),
            "test/D9_750.wav.trn": Path("../data/D9_750.wav.trn"),
            "lm_word/lexicon.txt": "水壶 sh ui3 h u2",
        },
        row("data/A91_0.wav", ZH_A, "A91", "train"),
        row("data/D9_750.wav", ZH_B, "D9", "test"),
    ),
    "THCHS-30 with transcripts that name others": (
        {
            "data/A91_0.wav.trn": TRN_A,
            "data/B9_250.wav.trn": TRN_B,
            "train/A91_0.wav": Path("../data/A91_0.wav"),
            "train/A91_0.wav.trn": "../data/A91_0.wav.trn",
            "dev/B9_250.wav": Path("../data/B9_250.wav"),
            "dev/B9_250.wav.trn": "../data/B9_250.wav.trn",
        },
        row("data/A91_0.wav", ZH_A, "A91", "train"),
        row("data/B9_250.wav", ZH_B, "B9", "valid"),
    ),
    "TIMIT": (
        {
            "TRAIN/DR1/FMAR0/SA1.TXT": f"0 46797 {A}",
            "TRAIN/DR1/FMAR0/SA1.WRD": "3050 5723 the\n5723 10337 kettle",
            "TRAIN/DR1/FMAR0/SA1.PHN": "0 3050 h#\n3050 4559 dh",
            "TEST/DR2/MTOB0/SA1.TXT": f"0 51200 {A}",
        },
        row("TRAIN/DR1/FMAR0/SA1.WAV", A, "FMAR0", "train"),
        row("TEST/DR2/MTOB0/SA1.WAV", A, "MTOB0", "test"),
    ),
    "VIVOS": (
        {
            "train/prompts.txt": "VIVOSSPK91_R001 CÁI ẤM",
            "train/genders.txt": "VIVOSSPK91 f",
            "test/prompts.txt": "VIVOSDEV91_R001 CON DÊ",
        },
        row("train/waves/VIVOSSPK91/VIVOSSPK91_R001.wav", "CÁI ẤM", "VIVOSSPK91", "train"),
        row("test/waves/VIVOSDEV91/VIVOSDEV91_R001.wav", "CON DÊ", "VIVOSDEV91", "test"),
    ),
    "VoxCeleb 1": (
        {},
        row("wav/id19001/aB3-dE_6gH0/00001.wav", None, "id19001"),
        row("wav/id19001/zY9xW8vU7tS/00001.wav", None, "id19001"),
        row("wav/id19002/zY9xW8vU7tS/00001.wav", None, "id19002"),
    ),
    "VoxCeleb 2, whose dev is for training": (
        {},
        row("dev/aac/id09901/aB3-dE_6gH0/00001.m4a", None, "id09901", "train"),
        row("test/aac/id09902/zY9xW8vU7tS/00001.m4a", None, "id09902", "test"),
    ),
    "VoxForge in WAV and FLAC": (
        {
            "mar-20200101-abc/etc/PROMPTS": "mar-20200101-abc/mfc/z0001 TWO LAMPS",
            "mar-20200101-abc/etc/prompts-original": "z0001 Two lamps.",
            "tob-20200102/etc/PROMPTS": "tob-20200102/mfc/z0001 ONE GOAT",
        },
        row("mar-20200101-abc/wav/z0001.wav", "TWO LAMPS", "mar-20200101-abc"),
        row("tob-20200102/flac/z0001.flac", "ONE GOAT", "tob-20200102"),
    ),
    "WenetSpeech": (
        {
            "WenetSpeech.json": {
                "audios": [
                    recording("Y1", "DEV", "text", "水壶"),
                    recording("Y2", "TEST_NET", "text", "院子"),
                ]
            }
        },
        row("audio/Y1.opus", "水壶", split="valid", start=1, end=1.5),
        row("audio/Y2.opus", "院子", split="test", start=1, end=1.5),
    ),
    "DeepSpeech": (
        {"train.csv": f'wav_filename,wav_filesize,transcript\na.wav,32044,{A}\nb.wav,48044,"{B}"'},
        row("a.wav", A, split="train"),
        row("b.wav", B, split="train"),
    ),
    "F5-TTS": (
        {"metadata.csv": f"audio_file|text\nwavs/a.wav|{A}\nwavs/b.wav|{B}"},
        row("wavs/a.wav", A),
        row("wavs/b.wav", B),
    ),
    "fairseq's speech to text": (
        {"dev.tsv": f"id\taudio\tn_frames\ttgt_text\tspeaker\na\ta.flac\t16000\t{A}\tmarla"},
        row("a.flac", A, "marla", "valid"),
    ),
    "fairseq's wav2vec with no labels": (
        {"train.tsv": "/gone/wavs\na.wav\t16000\nb.wav\t24000"},
        row("wavs/a.wav", None, split="train"),
        row("wavs/b.wav", None, split="train"),
    ),
    "fairseq's wav2vec with only letters": (
        {"valid.tsv": "/gone/wavs\na.wav\t16000\nb.wav\t800", "valid.ltr": "G O | O N |\nN O |"},
        row("wavs/a.wav", "GO ON", split="valid"),
        row("wavs/b.wav", "NO", split="valid"),
    ),
    "FastSpeech 2": (
        {"train.txt": "a|marla|{G OW1 AA1 N}|go on\nb|tobin|{N OW1}|no"},
        row("marla/a.wav", "go on", "marla", "train"),
        row("tobin/b.wav", "no", "tobin", "train"),
    ),
    "flashlight": (
        {"train.lst": "a audio/a.flac 1100.0 two lamps\nb audio/b.flac 1325.5 one old goat"},
        row("audio/a.flac", "two lamps", split="train"),
        row("audio/b.flac", "one old goat", split="train"),
    ),
    "GPT-SoVITS from Windows, in two languages": (
        {"voice.list": f"D:\\voice\\wavs/a.wav|marla|en|{A}\nD:\\voice\\wavs/b.wav|marla|yue|水壶"},
        row("wavs/a.wav", A, "marla"),
        row("wavs/b.wav", "水壶", "marla"),
    ),
    "Bert-VITS2 after its preprocessing": (
        {
            "esd.list": "wavs/a.wav|marla|EN|2 lamps.\nwavs/b.wav|tobin|EN|1 goat.",
            "esd.list.cleaned": f"{CLEANED_A}\n{CLEANED_B}",
            "train.list": CLEANED_A,
            "val.list": CLEANED_B,
        },
        row("wavs/a.wav", "two lamps.", "marla", "train"),
        row("wavs/b.wav", "one goat.", "tobin", "valid"),
    ),
    "Piper with speakers": (
        {"metadata.csv": f"1|marla|{A}\n2|tobin|{B}\n3|marla|{B}\n4|tobin|{A}"},
        row("wav/1.wav", A, "marla"),
        row("wav/2.wav", B, "tobin"),
        row("wav/3.wav", B, "marla"),
        row("wav/4.wav", A, "tobin"),
    ),
    "Piper with phoneme ids": (
        {"metadata.csv": f"a.wav|{A}|1 0 41 0 59 2\nb.wav|{B}|1 0 35 0 2"},
        row("audio/a.wav", A),
        row("audio/b.wav", B),
    ),
    "Piper with speakers and phoneme ids": (
        {"metadata.csv": f"a.wav|marla|{A}|1 0 41 0 59 2\nb.wav|tobin|{B}|1 0 35 0 2"},
        row("audio/a.wav", A, "marla"),
        row("audio/b.wav", B, "tobin"),
    ),
    "SpeechBrain's chunks, with the whole file's duration": (
        {
            "train.csv": "ID,duration,wav,start,stop,spk_id\n"
            "a_0,4.0,$data_root//a.wav,0,24000,marla\na_1,4.0,$data_root//a.wav,24000,48000,marla"
        },
        row("a.wav", None, "marla", "train", 0, 1.5),
        row("a.wav", None, "marla", "train", 1.5, 3),
    ),
    "SpeechBrain's MEDIA, in seconds": (
        {
            "train.csv": "ID,duration,start,stop,wav,wav_format,spk_id,spk_id_format,wrd\n"
            "a_0,1.25,0.25,1.5,a.wav,wav,marla,string,oui\na_1,1.00,2,3,a.wav,wav,marla,string,non"
        },
        row("a.wav", "oui", "marla", "train", 0.25, 1.5),
        row("a.wav", "non", "marla", "train", 2, 3),
    ),
    "SpeechBrain's Libriheavy, with a start and no stop": (
        {"dev.csv": f"ID,duration,start,wav,spk_id,text\na_0,1.5,2.0,a.wav,marla,{A}"},
        row("a.wav", A, "marla", "valid", 2, 3.5),
    ),
    "SpeechBrain's TIMIT, with phones": (
        {"test.json": {"a": {"wav": "a.wav", "spk_id": "marla", "phn": "g ow", "wrd": "go"}}},
        row("a.wav", "go", "marla", "test"),
    ),
    "StyleTTS2": (
        {
            "train_list.txt": f"a.wav|{IPA_A}|0\nb.wav|{IPA_B}|1",
            "val_list.txt": f"c.wav|{IPA_B}|0",
            "OOD_texts.txt": f"elsewhere/d.wav|{IPA_A}|7",
        },
        row("wavs/a.wav", IPA_A, "0", "train"),
        row("wavs/b.wav", IPA_B, "1", "train"),
        row("wavs/c.wav", IPA_B, "0", "valid"),
    ),
    "VITS with speakers, beside its cleaned list": (
        {
            "filelists/train_filelist.txt": f"DUMMY2/p1/a.wav|67|{A}\nDUMMY2/p2/b.wav|4|{B}",
            "filelists/train_filelist.txt.cleaned": (
                f"DUMMY2/p1/a.wav|67|{IPA_A}\nDUMMY2/p2/b.wav|4|{IPA_B}"
            ),
        },
        row("DUMMY2/p1/a.wav", A, "67", "train"),
        row("DUMMY2/p2/b.wav", B, "4", "train"),
    ),
    "XTTS": (
        {
            "metadata_train.csv": f"audio_file|text|speaker_name\nwavs/a.wav|{A}|marla",
            "metadata_eval.csv": f"audio_file|text|speaker_name\nwavs/b.wav|{B}|marla",
        },
        row("wavs/a.wav", A, "marla", "train"),
        row("wavs/b.wav", B, "marla", "eval"),
    ),
}


def build(folder, files, rows):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            (folder / name).symlink_to(content)
        else:
            text = content if isinstance(content, str) else json.dumps(content, indent=2)
            (folder / name).write_text(text + "\n", "utf-8")
    for audio, *_, end in rows:
        (folder / audio).parent.mkdir(parents=True, exist_ok=True)
        # Only a segment needs a header, for times that are counted in samples.
        if end is None:
            (folder / audio).touch()
        else:
            soundfile.write(folder / audio, np.zeros(4 * 16000), 16000, format="WAV")


def usable_rows(folder):
    corpus = read_corpus(folder)
    usable = corpus.rows_without(corpus.problems(needs_text=False))
    for found in corpus.table.take(usable).to_pylist():
        audio = (corpus.root / found["audio_file"]).resolve().relative_to(folder.resolve())
        times = found.get("audio_start") or 0, found.get("audio_end")
        yield row(audio.as_posix(), found["text"], found["speaker"], found["split"], *times)


@pytest.mark.parametrize("name", CORPORA)
def test_a_known_corpus_gives_its_rows(tmp_path, name):
    files, *rows = CORPORA[name]
    build(tmp_path / "corpus", files, rows)
    assert Counter(usable_rows(tmp_path / "corpus")) == Counter(rows)
