"""A Loader's crops and augmentation: the recipe's, as its arguments change them."""

from collections.abc import Collection, Mapping
from numbers import Integral
from typing import Any

from voxmill._base.errors import UsageError
from voxmill._loading.crops import Crop
from voxmill._loading.lengths import Lengths
from voxmill._loading.mix import Dataset
from voxmill._loading.waveforms import Effects, Sounds
from voxmill._recipes.augment import AugmentSettings
from voxmill._recipes.recipe import settings_of
from voxmill._recipes.schema import Settings, changed_augment
from voxmill._store.store import Store
from voxmill._store.stored_recipe import require_known

STATE_KEYS = ("augment", "crop")  # a state has each only if it is in force
_STORES = AugmentSettings.folders


class Variation:
    """`used` names the features that batches are made from."""

    def __init__(self, dataset: Dataset, used: Collection[str], augment: Any, crop: Any) -> None:
        settings = settings_of(dataset.recipe)
        self.augment, self._sounds = _augment(settings, used, augment)
        self.crop = _crop(settings, used, crop)
        needed = ["augment"] * bool(augment) + ["batch.crop_frames"] * (crop is True)
        if self.crop or self.augment.effects or self.augment.spec_augment:
            names = [*used, *dataset.views[0].snapshot.manifest.features]
            needed += ["audio", *(f"features.{name}" for name in names)]
        advice = ", or pass augment=False and crop=False"
        require_known(settings, needed, "crop or augment", advice, keys=False)
        self.lengths = Lengths(dataset, self.augment, self.crop)
        self.effects = None
        if self.augment.effects:
            rate = settings.audio.rate
            self.effects = Effects(self.augment, rate, self.lengths.speeds, self._sounds)

    def __bool__(self) -> bool:
        return bool(self.crop or self.effects or self.augment.spec_augment)

    def state(self) -> dict[str, Any]:
        """Return what a saved state must agree with. A store counts by its contents."""
        state: dict[str, Any] = {"crop": self.crop.frames} if self.crop else {}
        if self.effects or self.augment.spec_augment:
            changed = self.augment.non_defaults().items()
            state["augment"] = {k: list(v) if isinstance(v, tuple) else v for k, v in changed}
            state["augment"] |= {key: sounds.identity for key, sounds in self._sounds.items()}
        return state


def _augment(
    settings: Settings, used: Collection[str], given: Any
) -> tuple[AugmentSettings, dict[str, Sounds]]:
    if given is False or given is None:
        return AugmentSettings(), {}
    if given is not True and not isinstance(given, Mapping):
        raise UsageError(
            f"augment is {given!r}, but must be True, False or settings such as "
            "{'speed': [0.9, 1.0, 1.1]}."
        )
    changes = (
        {} if given is True else {str(k).removeprefix("augment."): v for k, v in given.items()}
    )
    stores = {key: changes[key] for key in _STORES if isinstance(changes.get(key), Store)}
    augment = changed_augment(settings, changes | {k: repr(s) for k, s in stores.items()}, used)
    sources = {key: stores.get(key, getattr(augment, key)) for key in _STORES}
    return augment, {key: Sounds(key, each) for key, each in sources.items() if each is not None}


def _crop(settings: Settings, used: Collection[str], given: Any) -> Crop | None:
    if given is True:
        frames = settings.batch.crop_frames
        return Crop.of(settings, frames, "batch.crop_frames", used) if frames else None
    if given is False or given is None:
        return None
    if not isinstance(given, Integral) or not 1 <= int(given) <= 2**31:
        raise UsageError(f"crop is {given!r}, but must be True, False or a number of frames.")
    return Crop.of(settings, int(given), "crop", used)
