"""A corpus and what each query must find in it, for the server and for the page in one file."""

import unicodedata

from support import DEMO

LONG = "word " * 40 + "zebra"
TEXTS = ["A tender stem.", "Café au lait", unicodedata.normalize("NFD", "Crème brûlée"), LONG]
TEXTS += ["ΟΔΟΣ ＡＢＣ İzmir Straße", "Late (a.m.) *", "One", "Two", "Three", "Four", "Five", "Six"]
SPEAKERS = ["ann", "anna", "deadbeef00"]
COPIES = {4: DEMO / "wavs/mill-01.wav", 9: DEMO / "wavs/mill-02.wav"}
FILES = [
    COPIES[n].read_bytes() if n in COPIES else DEMO / f"wavs/mill-{n + 1:02}.wav" for n in range(12)
]
ROWS = [
    {"id": f"u{n}", "audio": audio, "text": TEXTS[n]}
    | {"speaker": SPEAKERS[n % 3], "split": "test" if n < 3 else "train"}
    for n, audio in enumerate(FILES)
]
QUERIES = [
    ({"search": "te"}, [0, 5]),  # and not the split "test", nor "Duplicate"
    ({"search": "ann"}, []),
    ({"search": "dead"}, []),
    ({"search": unicodedata.normalize("NFD", "CAFÉ")}, [1]),
    ({"search": "brûlée  crème"}, [2]),
    ({"search": "zebra"}, [3]),
    ({"search": "οδοσ abc izmir strasse"}, [4]),
    ({"search": "(a.m.) *"}, [5]),
    ({"search": "U1"}, [1]),
    ({"search": "mill-02.wav"}, [1]),
    ({"speaker": ["ann"]}, [0, 3, 6, 9]),
    ({"speaker": ["ann", "anna"], "split": ["test"]}, [0, 1]),
    ({"speaker": ["ann"], "only": ["flagged"]}, [9]),
    ({"check": ["duplicate"], "sort": "-id"}, [9, 4]),
    ({"check": ["duplicate"], "search": "four"}, [9]),
    ({"speaker": ["deadbeef00"], "sort": "-id"}, [11, 8, 5, 2]),
    ({"speaker": ["deadbeef00"], "sort": "text"}, [2, 5, 11, 8]),
    ({"split": ["test"], "sort": "-speaker"}, [2, 1, 0]),
    ({"speaker": ["anna"], "sort": "-findings"}, [4, 1, 7, 10]),
    ({"check": ["none"], "only": ["constructor"], "sort": "row"}, []),
]
