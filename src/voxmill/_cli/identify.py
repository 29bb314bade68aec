"""The command that says which settings made a spectrogram."""

import textwrap
from pathlib import Path
from typing import Annotated, Any

from voxmill._base.errors import UsageError
from voxmill._cli.options import Json
from voxmill._cli.parsing import Argument


def identify(
    audio: Annotated[Path, Argument(help="A clip, in any format and at any rate.")],
    features: Annotated[
        Path, Argument(help="A .npy or .pt spectrogram of that clip, either way round.")
    ],
    json: Json = False,
) -> None:
    """Say which recipe made a spectrogram from a clip.

    If no built-in recipe did, search for the settings and print them as a recipe file.
    """
    from voxmill import _identify
    from voxmill._audio.decoding import decode
    from voxmill._cli.output import print_json
    from voxmill._features.supplied import read_array

    for path in (audio, features):
        if not path.is_file():
            raise UsageError(f"There is no file {path}. Check the path.")
    if audio.suffix.lower() in (".npy", ".pt"):
        raise UsageError("Name the audio and then the array: voxmill identify AUDIO FEATURES")
    samples, rate = decode(audio.read_bytes(), str(audio))
    array = read_array(features.read_bytes(), str(features))
    found = _identify.identify(samples, rate, array, str(features))
    if json:
        print_json(found)
    elif not found["matches"]:
        _print_failure(found)
    elif "audio.rate" in (best := found["matches"][0])["settings"]:
        _print_recipe("No built-in recipe fits, but this one does", best)
    else:
        _print_builtins(found["matches"])


def _say(*paragraphs: str, prefix: str = "") -> None:
    for paragraph in paragraphs:
        print(textwrap.fill(paragraph, 96, initial_indent=prefix, subsequent_indent=prefix))


def _print_recipe(heading: str, match: dict[str, Any]) -> None:
    _say(f"{heading}, with an error of {match['error']:.2g}.", *match["notes"], prefix="# ")
    print(f"\n{match['recipe']}", end="")


def _print_builtins(matches: list[dict[str, Any]]) -> None:
    from voxmill._recipes.toml import toml_value

    for match in matches:
        changes = {k: v for k, v in match["settings"].items() if not isinstance(v, list)}
        options = "".join(f" --set {key}={toml_value(value)}" for key, value in changes.items())
        print(f"{match['recipe']}{options} fits, with an error of {match['error']:.2g}.")
    if len(matches) > 1:
        print("They give the same numbers for this clip.")
    _say(*dict.fromkeys(note for match in matches for note in match["notes"]))


def _print_failure(found: dict[str, Any]) -> None:
    _say("No recipe fits.", *found["notes"])
    if nearest := found["nearest"]:
        error = f"The nearest settings leave an error of {nearest['error']:.2g}."
        _say(" ".join([error, *nearest["notes"]]))
        print("\n" + textwrap.indent(nearest["recipe"], "    "), end="")
