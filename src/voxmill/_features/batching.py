from voxmill._features.base import RowRandom as RowRandom, Padded as Padded, Finisher as Finisher  # noqa  # MOVED
from voxmill.dsp._padding import Scaling as Scaling  # noqa  # MOVED
