"""DALI's CPU pipeline, SPDL and sphn on some files, for `compressed.py`, in their own environment.

Takes a folder to write in, and the files. Prints each job's CPU time, and the peers' versions.
"""

import json
import sys
import time
from functools import partial
from importlib.metadata import version
from pathlib import Path

import lhotse
import numpy as np
import nvidia.dali as dali
import soxr
import spdl.io
import spdl.pipeline
import sphn
import torch

RATE, BATCH = 16_000, 8
BANK = lhotse.Fbank()  # SPDL has no filter bank of its own


def with_dali(files, out, mel=True):
    """Its operators come near to Kaldi's filter bank, but remove no frame's mean."""

    @dali.pipeline_def(batch_size=BATCH, num_threads=1, device_id=None, prefetch_queue_depth=1)
    def graph():
        data = dali.fn.external_source(name="data", dtype=dali.types.UINT8)
        x, _ = dali.fn.decoders.audio(data, sample_rate=RATE, downmix=True, dtype=dali.types.FLOAT)
        if not mel:
            return x
        x = dali.fn.preemphasis_filter(x, preemph_coeff=0.97)
        x = dali.fn.spectrogram(x, nfft=512, window_length=400, window_step=160, layout="tf")
        x = dali.fn.mel_filter_bank(x, nfilter=80, sample_rate=RATE, freq_low=20, mel_formula="htk")
        return dali.fn.to_decibels(x, multiplier=np.log(10), reference=1, cutoff_db=-16)

    pipeline = graph()
    pipeline.build()
    for first in range(0, len(files), BATCH):
        some = [np.fromfile(file, np.uint8) for file in files[first : first + BATCH]]
        (results,) = pipeline.run(data=some)
        for row in range(len(some) if mel else 0):
            np.save(out, results.at(row))


def read_with_spdl(file):
    """It resamples with FFmpeg, whose filter is far shorter than soxr's."""
    filters = spdl.io.get_audio_filter_desc(sample_rate=RATE, num_channels=1)
    return spdl.io.to_numpy(spdl.io.load_audio(file, filter_desc=filters))[0]


def with_spdl(files, out):
    builder = spdl.pipeline.PipelineBuilder().add_source(files)
    builder = builder.pipe(lambda file: BANK.extract(read_with_spdl(file), RATE)).add_sink(BATCH)
    with (pipeline := builder.build(num_threads=1, max_failures=0)).auto_stop():
        for mel in pipeline:
            np.save(out, mel)


def read_with_sphn(file):
    samples, rate = sphn.read_opus(file) if file.endswith(".opus") else sphn.read(file)
    return soxr.resample(samples[0], rate, RATE)


def only_decoding(read, files, out):
    for file in files:
        read(file)


def main():
    torch.set_num_threads(1)
    folder, files = Path(sys.argv[1]), sys.argv[2:]
    jobs = {
        "SPDL": with_spdl,
        "SPDL alone": partial(only_decoding, read_with_spdl),
        "sphn and soxr alone": partial(only_decoding, read_with_sphn),
    }
    if not files[0].endswith(".mp3"):  # for which its libsndfile has no decoder
        jobs |= {"DALI": with_dali, "DALI alone": partial(with_dali, mel=False)}
    folder.mkdir(exist_ok=True)
    spent = {}
    with (folder / "mels.npy").open("wb") as out:
        for name, job in jobs.items():
            job(files[:BATCH], out)
            start = time.process_time()
            job(files, out)
            spent[name] = time.process_time() - start
    print(json.dumps([spent, {"DALI": dali.__version__, "SPDL": version("spdl")}]))


if __name__ == "__main__":
    main()
