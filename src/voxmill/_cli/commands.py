"""The commands. Each imports what it needs, so that `--help` is quick."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from voxmill._base.errors import DataError, UsageError
from voxmill._cli.parsing import Argument, Command, Option

_Checks = list[str] | None
_Text = str | None
Json = Annotated[bool, Option(None, "Print one JSON object.")]
Jobs = Annotated[int | None, Option("N", "Threads. By default, one for each core.")]
Strict = Annotated[bool, Option(None, "Fail if any utterance is bad.")]
RunCommands = Annotated[
    bool, Option(None, "Run commands in wav.scp that voxmill cannot do itself.")
]
Overrides = Annotated[
    list[str] | None, Option("KEY=VALUE", "Change a setting. May be repeated.", "--set")
]
Layout = Annotated[_Text, Option("NAME", "Such as kaldi, list or text. By default, detected.")]
Root = Annotated[_Text, Option("DIR", "Where a list's paths start, if not beside or above it.")]
Columns = Annotated[
    _Text, Option("ROLE,...", "The fields of a list with no header, as in audio,speaker,-,text.")
]
Column = Annotated[
    list[str] | None, Option("ROLE=HEADER", "A role's column, as in text=label. May be repeated.")
]
Encoding = Annotated[_Text, Option("NAME", "The text files' encoding, such as cp1252.")]
Join = Annotated[
    list[str] | None,
    Option("FILE", "A table of columns to add or replace, by id. May be repeated."),
]
Exclude = Annotated[
    _Text, Option("FILE", "Leave out these ids, as `audit` or `review` saves them.")
]
Audited = Annotated[str, Argument(metavar="CORPUS|STORE")]
AuditAsr = Annotated[_Text, Option("MODEL", "Check transcripts with a Hugging Face recogniser.")]
AuditRecipe = Annotated[
    _Text, Option("NAME|FILE", "For a corpus, check its texts against a recipe.")
]
Dnsmos = Annotated[bool, Option(None, "Rate each clip with Microsoft's DNSMOS.")]
Only = Annotated[_Checks, Option("CHECK,...", "Run only these checks.")]
Skip = Annotated[_Checks, Option("CHECK,...", "Leave out these checks.")]
Part = Annotated[_Text, Option("I/N", "Do part I of N. A last run without it joins the parts.")]
Ray = Annotated[_Text, Option("ADDRESS", "Compute on a Ray cluster, or `auto`.")]


def segment(
    paths: Annotated[
        list[str],
        Argument(
            metavar="RECORDINGS... DEST",
            help="A folder or a file of audio, or several; then a folder for the list of clips.",
        ),
    ],
    asr: Annotated[
        _Text, Option("MODEL", "Transcribe, or check scripts, with a Hugging Face recogniser.")
    ] = None,
    language: Annotated[_Text, Option("CODE", "The language of the speech, such as de.")] = None,
    min_seconds: Annotated[float, Option("N", "The shortest clip. By default, 2.")] = 2,
    max_seconds: Annotated[float, Option("N", "The longest clip. By default, 15.")] = 15,
    detector: Annotated[
        str,
        Option("NAME", "The speech detector: level, silero, or auto (silero in noise)."),
    ] = "auto",
    layout: Layout = None,
    root: Root = None,
    columns: Columns = None,
    column: Column = None,
    encoding: Encoding = None,
    join: Join = None,
    jobs: Jobs = None,
    part: Part = None,
    ray: Ray = None,
    strict: Annotated[bool, Option(None, "Fail if any recording gives no clip.")] = False,
    json: Json = False,
) -> None:
    """Cut long recordings into clips, as a list that `prepare` reads.

    Each is cut by the script (.txt), subtitles or labels of its name, or else by its pauses.
    """
    from voxmill._cli import output
    from voxmill._segmenting.segment import segment as segment_recordings

    *recordings, dest = paths
    if not recordings:
        raise UsageError("Name the recordings and then a folder: voxmill segment RECORDINGS DEST")
    with output.keeping_work():
        done = segment_recordings(
            recordings,
            dest,
            asr=asr,
            language=language,
            min_seconds=min_seconds,
            max_seconds=max_seconds,
            detector=detector,
            layout=layout,
            root=root,
            columns=columns,
            column=column,
            encoding=encoding,
            join=join,
            jobs=jobs,
            part=_parse_part(part),
            ray=ray,
            strict=strict,
        )
    if json:
        output.print_json(vars(done))
    else:
        output.print_segments(dest, done, is_part=part is not None)


def prepare(
    paths: Annotated[
        list[str],
        Argument(
            metavar="CORPUS... STORE",
            help="A folder or a list of clips, or several; then a new folder or a store. "
            "Any may be a URL, such as s3://bucket/name.",
        ),
    ],
    recipe: Annotated[str, Option("NAME|FILE", "A built-in recipe, a TOML file or a store.")],
    overrides: Overrides = None,
    layout: Layout = None,
    root: Root = None,
    columns: Columns = None,
    column: Column = None,
    encoding: Encoding = None,
    join: Join = None,
    run_commands: RunCommands = False,
    jobs: Jobs = None,
    exclude: Exclude = None,
    part: Part = None,
    ray: Ray = None,
    isolate: Annotated[bool, Option(None, "Compute in child processes, as after a crash.")] = False,
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Compute a corpus's features into a store.

    A second run computes only what has changed. Bad utterances are skipped and reported.
    """
    from voxmill._cli import output
    from voxmill._corpus.options import ReadOptions
    from voxmill._preparation.options import Options
    from voxmill._preparation.prepare import prepare_with_report
    from voxmill._storage.paths import as_path
    from voxmill._store.manifest import is_store
    from voxmill._store.recipes import find_recipe

    *corpus, store = map(as_path, paths)
    if not corpus or any(map(is_store, corpus)):
        raise UsageError("Name the corpus and then the store: voxmill prepare CORPUS STORE ...")
    chosen = find_recipe(recipe, _parse_overrides(overrides))
    reading = ReadOptions(layout, root, run_commands, columns, column, encoding, join)
    options = Options(jobs, strict, True, exclude, _parse_part(part), ray, isolate, reading)
    output.run_and_report(
        lambda: prepare_with_report(corpus, store, chosen, options), store, as_json=json
    )


def _parse_part(written: str | None) -> tuple[int, int] | None:
    if written is None:
        return None
    if not (numbers := re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", written)):
        raise UsageError(f"--part is {written!r}. Write the first of 8 parts as --part 1/8.")
    return int(numbers[1]), int(numbers[2])


def import_(
    source: Annotated[
        Path, Argument("A TensorFlowTTS dump folder, or icefall's archive or its folder.")
    ],
    store: Annotated[str, Argument("A new folder or a store.")],
    overrides: Overrides = None,
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Make a store from another pipeline's prepared files.

    Use --set for settings that the files do not record, such as audio.rate.
    """
    from voxmill._cli import output
    from voxmill._exchange.importing import import_with_report
    from voxmill._storage.paths import as_path

    changes = _parse_overrides(overrides)
    folder = as_path(store)
    output.run_and_report(
        lambda: import_with_report(source, folder, changes, strict, True), folder, as_json=json
    )


def info(
    paths: Annotated[
        list[str], Argument(metavar="CORPUS|STORE", help="A store, a corpus, or several corpora.")
    ],
    layout: Layout = None,
    root: Root = None,
    columns: Columns = None,
    column: Column = None,
    encoding: Encoding = None,
    join: Join = None,
    run_commands: RunCommands = False,
    json: Json = False,
) -> None:
    """Describe a corpus or a store."""
    from voxmill._cli import output
    from voxmill._preparation.info import info as describe

    facts = describe(
        paths,
        layout=layout,
        root=root,
        columns=columns,
        column=column,
        encoding=encoding,
        join=join,
        run_commands=run_commands,
    )
    if json:
        output.print_json(facts)
    else:
        output.print_facts(facts)


def verify(store: str, json: Json = False) -> None:
    """Check every file of a store against its checksum.

    The exit status is 1 if any is damaged. The next `prepare` then repairs it.
    """
    from voxmill._cli import output
    from voxmill._store.maintenance import verify as verify_store

    found = verify_store(store)
    if json:
        output.print_json({"ok": found.ok, **asdict(found)})
    else:
        output.print_verification(store, found)
    if not found.ok:
        raise DataError(f"{store} is damaged. Run `voxmill prepare` again to repair it.")


def clean(
    store: str,
    keep_days: Annotated[
        float | None, Option("N", "Keep replaced versions and uncommitted work for N days.")
    ] = None,
    json: Json = False,
) -> None:
    """Get back the space of a store's previous versions.

    A version that a process has open is kept.
    """
    from voxmill._cli import output
    from voxmill._store.maintenance import clean as clean_store

    done = clean_store(store, keep_days=keep_days)
    if json:
        output.print_json(asdict(done))
    else:
        output.print_cleaning(store, done)


def audit(
    source: Audited,
    html: Annotated[_Text, Option("FILE", "Write a page to look and listen.")] = None,
    save: Annotated[
        _Text, Option("FILE", "Write the findings as CSV, to exclude. A review's decisions stay.")
    ] = None,
    measurements: Annotated[
        _Text, Option("FILE", "Write each clip's figures, such as snr, to join.")
    ] = None,
    decisions: Annotated[
        _Text, Option("FILE", "A review's file. Findings that it deals with are not listed.")
    ] = None,
    asr: AuditAsr = None,
    dnsmos: Dnsmos = False,
    recipe: AuditRecipe = None,
    overrides: Overrides = None,
    only: Only = None,
    skip: Skip = None,
    layout: Layout = None,
    root: Root = None,
    columns: Columns = None,
    column: Column = None,
    encoding: Encoding = None,
    join: Join = None,
    run_commands: RunCommands = False,
    jobs: Jobs = None,
    strict: Annotated[bool, Option(None, "Exit with 1 on any finding.")] = False,
    json: Json = False,
) -> None:
    """Find what is wrong with a corpus or a store."""
    from voxmill._audit.auditing import audit as run_audit
    from voxmill._cli import output
    from voxmill._corpus.decisions import holds_decisions

    result = run_audit(
        source,
        recipe=recipe,
        overrides=_parse_overrides(overrides),
        html=html,
        save=save,
        measurements=measurements,
        asr=asr,
        dnsmos=dnsmos,
        decisions=decisions,
        only=only or None,
        skip=skip,
        layout=layout,
        root=root,
        columns=columns,
        column=column,
        encoding=encoding,
        join=join,
        run_commands=run_commands,
        jobs=jobs,
    )
    say = (lambda line: None) if json else print
    if json:
        output.print_audit_json(result)
    else:
        output.print_audit(result, only)
    if save:
        advice, is_review = "", holds_decisions(save)
        if is_review and result.findings:
            advice = f" Kept clips stay kept. To judge the new, give {save} to `voxmill review`."
        elif not is_review and result.ids:
            advice = f" To leave those out, add --exclude {save} to `voxmill prepare`."
        say(f"Wrote the list {save}.{advice}")
    if html:
        say(f"Wrote the page {html}.")
    if measurements:
        advice = f"add --join {measurements} to the `voxmill prepare` command that makes the store"
        say(f"Wrote {measurements}. To filter by it, {advice}.")
    if strict and result.findings:
        raise SystemExit(1)


def review(
    source: Audited,
    save: Annotated[str, Option("FILE", "The CSV file of decisions, which is made or continued.")],
    port: Annotated[int | None, Option("N", "The local port. By default, any free one.")] = None,
    asr: AuditAsr = None,
    dnsmos: Dnsmos = False,
    recipe: AuditRecipe = None,
    overrides: Overrides = None,
    only: Only = None,
    skip: Skip = None,
    layout: Layout = None,
    root: Root = None,
    columns: Columns = None,
    column: Column = None,
    encoding: Encoding = None,
    join: Join = None,
    run_commands: RunCommands = False,
    jobs: Jobs = None,
) -> None:
    """Hear every clip in a browser, and keep, reject or correct it."""
    from voxmill._review.review import review as serve

    counts = serve(
        source,
        save,
        port=port,
        recipe=recipe,
        overrides=_parse_overrides(overrides),
        asr=asr,
        dnsmos=dnsmos,
        only=only or None,
        skip=skip,
        layout=layout,
        root=root,
        columns=columns,
        column=column,
        encoding=encoding,
        join=join,
        run_commands=run_commands,
        jobs=jobs,
    ).counts
    print(
        f"\n{counts['keep']:,} kept, {counts['reject']:,} rejected,",
        f"{counts['corrected']:,} corrected, {counts['undecided']:,} undecided.",
        f"To use that, add --exclude {save} --join {save} to `voxmill prepare`.",
    )
    if counts["listed"]:
        print(
            f"That also leaves out {counts['listed']:,} of the undecided, which an audit listed.",
            "They are under New.",
        )


def align(
    paths: Annotated[
        list[str],
        Argument(
            metavar="CORPUS... DEST", help="A corpus, or several; then a new or empty folder."
        ),
    ],
    recipe: Annotated[
        str, Option("NAME|FILE", "Decides the phones. A store brings its trained aligner.")
    ] = "tts",
    overrides: Overrides = None,
    layout: Layout = None,
    root: Root = None,
    columns: Columns = None,
    column: Column = None,
    encoding: Encoding = None,
    join: Join = None,
    run_commands: RunCommands = False,
    jobs: Jobs = None,
    exclude: Exclude = None,
    strict: Strict = False,
    json: Json = False,
) -> None:
    """Write a TextGrid of words and phones for each utterance.

    The aligner is learnt from the corpus. For phonemes, add --set text.front_end=espeak.
    """
    from voxmill._base.errors import plural
    from voxmill._base.progress import format_duration
    from voxmill._cli import output
    from voxmill._exchange.textgrids import align as align_corpus

    *corpus, dest = paths
    if not corpus:
        raise UsageError("Name the corpus and then a folder: voxmill align CORPUS DEST")
    done = align_corpus(
        corpus,
        dest,
        recipe,
        overrides=_parse_overrides(overrides),
        layout=layout,
        root=root,
        columns=columns,
        column=column,
        encoding=encoding,
        join=join,
        run_commands=run_commands,
        jobs=jobs,
        exclude=exclude,
        strict=strict,
    )
    if json:
        output.print_json(asdict(done))
    else:
        count = plural(len(done.scores), "TextGrid")
        print(f"Wrote {count} to {dest}, for {format_duration(done.seconds)} of audio.")


def identify(
    audio: Annotated[str, Argument("A clip, in any format and at any rate.")],
    features: Annotated[str, Argument("A .npy or .pt spectrogram of that clip, either way round.")],
    json: Json = False,
) -> None:
    """Say which recipe made a spectrogram from a clip.

    If no built-in recipe did, search for the settings and print them as a recipe file.
    """
    from voxmill._cli import output
    from voxmill._identify import identify as find_settings

    found = find_settings(audio, features)
    if json:
        output.print_json(found)
    else:
        output.print_identified(found)


def _parse_overrides(changes: list[str] | None) -> dict[str, str]:
    overrides = {}
    for change in changes or ():
        key, equals, value = change.partition("=")
        if not equals:
            advice = "Write it as in --set features.mel.hop=200."
            raise UsageError(f"--set {change} has no value. {advice}")
        overrides[key.strip()] = value.strip()
    return overrides


def demo(
    folder: Annotated[
        str, Argument(metavar="DIR", help="Where to put the corpus and its store.")
    ] = "voxmill-demo",
) -> None:
    """Prepare a small corpus, load an epoch from it, and audit it."""
    from voxmill._cli.demo import demo as run_demo

    run_demo(folder)


def recipes(
    name: Annotated[_Text, Argument("A name, a TOML file or a store.")] = None,
    other: Annotated[_Text, Argument("Another, to compare it with.")] = None,
) -> None:
    """List the built-in recipes, print one, or compare two."""
    from voxmill._cli import output
    from voxmill._store.recipes import recipes as look_up

    if name is None:
        output.print_columns(look_up().items())
    elif other is None:
        print(look_up(name).to_toml(), end="")
    else:
        output.print_differences(name, other, look_up(name, other))


def export(
    store: str,
    dest: Annotated[str, Argument("A new or empty folder.")],
    to: Annotated[
        str,
        Option(
            "FORMAT",
            "piper, f5-tts, styletts2, ljspeech, audiofolder, parquet, lhotse, kaldi, fastpitch, "
            "tensorflow-tts, nemo, deepspeech or icefall.",
        ),
    ],
) -> None:
    """Write a store as the files that another tool reads."""
    from voxmill._exchange.exporting import export_with_advice
    from voxmill._storage.paths import as_path
    from voxmill._store.store import describe_size, open_store

    exported, advice = export_with_advice(open_store(store), as_path(dest), to, progress=True)
    print(f"Exported {describe_size(exported).partition(', ')[0]} to {dest}.\n{advice}")


_ALL: list[Command] = [demo, segment, prepare, info, audit, review, align, identify, recipes]
_ALL += [verify, clean, import_, export]
COMMANDS: dict[str, Command] = {command.__name__.rstrip("_"): command for command in _ALL}
