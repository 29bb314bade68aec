"""A program's settings, and those of the libraries that it uses, are its own."""

import json
import os
import shutil

from support import make_corpus, python

# The libraries are imported first, since what they do on import is theirs.
PROGRAM = """
import csv, decimal, faulthandler, gc, json, locale, logging
import multiprocessing, os, random, signal, socket, sys, threading, warnings
import numba, numpy as np, pyarrow as pa, pyarrow.compute, pyarrow.parquet, soundfile, soxr
from numba.core import caching, event
from numba.experimental import jitclass

numba.njit(lambda: 0)()
pa.array([0])  # which imports pandas, if that is installed

def loggers():
    named = {"": logging.root, **logging.root.manager.loggerDict}
    facts = {n: (each.level, each.handlers, each.filters, each.propagate, each.disabled)
             for n, each in named.items() if isinstance(each, logging.Logger)}
    return {n: each for n, each in facts.items() if each != (0, [], [], True, False)}

def limits():
    if os.name != "posix":
        return None
    import resource
    os.umask(mask := os.umask(0))
    return mask, [resource.getrlimit(v) for n, v in vars(resource).items() if "RLIMIT_" in n]

def state():
    return {name: repr(value) for name, value in {
        "environment": dict(os.environ),
        "folder": os.getcwd(),
        "imports": (sys.path, sys.meta_path, sys.path_hooks),
        "hooks": (sys.excepthook, sys.unraisablehook, threading.excepthook, sys.stdout, sys.stderr),
        "interpreter": (sys.getrecursionlimit(), sys.getswitchinterval(),
                        sys.get_int_max_str_digits(), threading.stack_size()),
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(), gc.callbacks),
        "signals": ([signal.getsignal(n) for n in signal.valid_signals()],
                    faulthandler.is_enabled()),
        "warnings": (warnings.filters, warnings.showwarning),
        "logging": (loggers(), logging.root.manager.disable, logging.getLoggerClass()),
        "random": (hash(random.getstate()), hash(np.random.get_state()[1].tobytes()),
                   np.random.get_state()[2:]),
        "numpy": (np.geterr(), np.get_printoptions()),
        "numba": ({n: v for n, v in vars(numba.config).items() if n.isupper()},
                  {kind: each for kind, each in event._registered.items() if each},
                  caching.CacheImpl._locator_classes),
        "arrow": (pa.cpu_count(), pa.io_thread_count(), pa.default_memory_pool().backend_name),
        "start method": multiprocessing.get_start_method(allow_none=True),
        "locale": locale.setlocale(locale.LC_ALL),
        "csv": (csv.field_size_limit(), csv.list_dialects()),
        "decimal": decimal.getcontext().prec,
        "sockets": socket.getdefaulttimeout(),
        "limits": limits(),
    }.items()}

before, changes = state(), {}

def after(step):
    global before
    now = state()
    changes.update({f"{step}: {n}": [before[n], now[n]] for n in now if now[n] != before[n]})
    before = now

import voxmill
for name in voxmill.__all__:
    getattr(voxmill, name)
after("import")
store = voxmill.prepare("corpus", "store", "fastpitch")
after("prepare")
own = {"features.peak": "own/peaks.py:peak"}
voxmill.prepare("corpus", "other", voxmill.recipe("hifigan", own))
after("a user's function")
if "espeak" in sys.argv:
    phones = {"text.front_end": "espeak", "text.language": "de"}
    voxmill.prepare("corpus", "phones", voxmill.recipe("tts", phones))
    after("eSpeak NG")
store.recipe.extract(np.ones((9000, 2), np.float32) / 2, 16000)
list(voxmill.Loader(voxmill.open("store").split(valid=0.3)[0], batch_size=2))
after("load")
voxmill.audit(store).save_html("audit.html")
after("audit")
voxmill.export(store, "exported", to="kaldi")
after("export")
voxmill.verify("store"), voxmill.clean("store")
after("upkeep")

@jitclass([("count", numba.int64)])
class Counter:
    def __init__(self):
        self.count = 2

print(json.dumps({"changes": changes, "count": Counter().count}))
"""


def test_using_voxmill_changes_nothing_global(tmp_path):
    make_corpus(tmp_path / "corpus", 6)
    (tmp_path / "own").mkdir()
    (tmp_path / "own/neighbour.py").write_text("SCALE = 2")
    (tmp_path / "own/later.py").write_text("SHIFT = 1")
    (tmp_path / "own/peaks.py").write_text(
        "import voxmill, neighbour\n@voxmill.feature(shape=(1,))\ndef peak(samples):\n"
        "    from later import SHIFT\n"
        "    return neighbour.SCALE * samples.max(keepdims=True) + SHIFT"
    )
    also = ["espeak"] if shutil.which("espeak-ng") else []
    settings = os.environ | {"LC_ALL": "C"}  # a locale that eSpeak NG replaces
    said = json.loads(python("-c", PROGRAM, *also, cwd=tmp_path, env=settings).stdout)
    assert said == {"changes": {}, "count": 2}
