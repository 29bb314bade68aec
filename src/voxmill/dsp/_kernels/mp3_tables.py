"""The tables of MP3 (ISO/IEC 11172-3 and 13818-3), in the forms in which `mp3.py` reads them."""

import numpy as np

from voxmill._base.arrays import Array

LINES = 576  # of a granule's spectrum: 18 in each of 32 subbands
SHORT = 2  # the type of block that has three short windows

# Huffman codes, in rising order, which with their lengths decides their bits. "3:1101" is two codes
# of three bits, for the pairs (1, 1) and (0, 1). A quad's four values are the bits of its symbol.
_PAIR_CODES = {
    1: "3:1101 2:10 1:00",
    2: "6:2202 5:122120 3:110110 1:00",
    3: "6:2202 5:122120 3:10 2:110100",
    5: "8:3323 7:32 6:31 7:13033022 6:12210220 3:110110 1:00",
    6: "7:3303 6:233230 5:13312202 4:122120 3:01 2:11 3:1000",
    7: (
        "10:55455453 9:35442552 8:1551 9:0534 8:50 9:4333 8:2442 7:144140 8:04233203 7:13313022 "
        "6:12 5:21 6:0220 4:11 3:0110 1:00"
    ),
    8: (
        "11:5554 10:45 9:53 10:3544 9:255205 8:1551 9:34435033 8:244214 7:41 8:0440233213310330 "
        "6:220220 4:1221 2:11 3:0110 2:00"
    ),
    9: (
        "9:5545 8:3553 9:5405 8:44255215 7:513443 8:5004 7:24423340 6:14412332 5:1331 6:0330 "
        "5:2202 4:122120 3:11011000"
    ),
    10: (
        "11:776776577566 10:47745665377346 11:5554 10:63 9:2772 10:6407 9:7062 10:4535 9:06 "
        "10:5344 8:1771 9:3626 10:2552 9:1551 10:3443 8:166160 9:055024423304 8:144140233203 "
        "7:13313022 6:12210220 4:11 3:0110 1:00"
    ),
    11: (
        "10:77677675664774 11:5755 10:5665 9:377346 10:45543553 8:2772 9:6407 7:71 8:1770366360 "
        "9:44255205 8:15 7:62 8:2606 7:1661 8:513450 9:4333 8:244214410440 7:2332 6:1331 7:0330 "
        "6:22 5:21 4:12 5:0220 3:110110 2:00"
    ),
    12: (
        "10:7767 9:76577566477465 8:5637 9:7355 8:277246641771 9:0770 8:3663455444 9:0605 "
        "7:266261 8:166035532552 7:15513443 8:5004 7:244214 6:33412332 7:4003 6:30 5:133122 "
        "4:1221 5:0220 4:00 3:110110"
    ),
    13: (
        "19:fefc 18:fd 17:ed 16:ffefdfeecfdebffbcedc 17:afe9 15:ecdd 16:facd "
        "15:beeb9ff9eabddb8ff8cc 16:ae9e 15:8e 16:7f7e 14:f7da 15:adbccbf6 "
        "14:6fe85f9dd9f5e7acbb4ff4 15:cae6 14:f3 13:3f 14:8dd8 13:2ff2 14:6e9c 13:0f 14:c95e "
        "13:ab 14:7dd7 13:4e 14:c8d6 13:3eb9 14:9baa 12:1ff1f0 13:bae5e48c6de3 12:e2 13:2e0e "
        "12:1ee1 13:e05dd57cc74d8bb8d49aa96c 12:c63d 13:d37b 12:2dd21db7 13:5cc5997a 12:c3 "
        "13:a797 12:4b 11:d1 12:0dd08aa84cc46bb6 11:3c2cc25b 12:b589 11:1cc1 12:980c 11:c0 "
        "12:b46aa679 11:3bb3 12:885a 11:2b 12:a569 11:a4 12:7887 11:94 12:7776 10:b21bb1 "
        "11:0bb0964a3aa35995 10:2aa21aa1 11:0a68 10:a0 11:8649 10:93 11:39588567 10:2992 11:5775 "
        "10:3883 11:664774566573 9:1991 10:0990488472 11:4664 9:288218 10:3727 9:1771 "
        "10:55077036634554266235 8:81 9:088016610660 10:5344 9:255205 8:1551 9:344350244233 8:14 "
        "7:41 8:04402332 7:1331033022 6:12210220 4:1101 3:10 1:00"
    ),
    15: (
        "13:ffeffedf 12:ee 13:fdcffcdeedbf 12:fb 13:ceec "
        "12:ddaffabeebcddc9ff9eabddb8ff8cc9ee97ff7addabc6f 13:ae0f 11:cbf6 12:8ee85f9d "
        "11:f57ee7accabb 12:d98d 11:4ff43ff3d8e62ff2 12:6ef0 "
        "11:1ff19cc95eabbae57dd74ee48cc83e6dd6e39bb92eaae21ee1 12:0ee0 11:5dd57cc74d8b 10:d4 "
        "11:b89aa96cc63d 10:d3d2 11:2d0d 10:1d7bb7d1 11:5cd0 10:c58aa84cc46bb6 11:990c "
        "10:3cc37aa7a6 11:c00b 9:c2 10:2c5bb51c8998c14bb46a3b79 9:b3 10:97882b5a 9:b2 10:a51b "
        "9:b1 10:b069964aa478873a 9:a359952aa21aa1 10:0aa0 9:688649943993 10:7709 9:588529677692 "
        "8:91 9:19904884577538836647 8:28821881 9:7408805665377346 8:277264175571 9:0770 "
        "8:36634554266216 9:0660 8:35 7:61 8:5344 7:25521551 8:0550 7:3443244233 6:41 7:1404 "
        "6:2332 7:4003 6:133130 5:2212210220 3:11 4:0110 3:00"
    ),
    16: (
        "11:effedffdcffcbffb 10:af 11:fa9ff9f8 10:8f7ff76ff6 8:ff 10:5ff5 9:4ff4f3f0 10:3f 16:ce "
        "17:ecdd 15:dee9 16:ead9 14:ee 15:edeb 14:becd 15:dcdb 14:aecc 15:adda7eac 14:ca 15:c97d "
        "14:5e 13:bd 8:f2 9:2f0f 8:1ff1 13:9e 14:bccb8ee89de7bb8dd86e 13:e69c 14:abbae5d7 13:4e "
        "14:e48c 13:c83e6d 14:d69bb9aa 13:e1d4 14:b8a9 13:7b 14:b7d0 12:e3 "
        "13:0ee05dd57cc74d8b9a6cc63d5cc5 12:0d 13:8aa8994cb67a 12:3c 13:5b89 12:1cc0 13:9879 "
        "11:e2 12:2e1ed32dd2d13b 13:9788 11:1d 12:c46bc3a7 11:2c 12:c2b5c10c4bb46aa6 11:b3 "
        "12:5aa5 11:2bb21bb1 12:0bb069964aa47887 11:a3 12:3a59 11:2a 12:9568 11:a1 12:8677 11:94 "
        "12:4957 11:67 10:a21a 11:0aa039935885 10:2992 11:7609 10:1991 11:9048847538836628 10:82 "
        "11:4774 10:188180 11:0856 10:3773 11:6546 10:2772 11:6455 10:07 9:1771 10:703663455426 "
        "9:621661 10:0660 9:53 10:3544 9:2552 8:51 9:1505344350244233 8:1441 9:0440 8:2332 7:1331 "
        "8:0330 7:22 6:12210220 4:1101 3:10 1:00"
    ),
    24: (
        "8:effedffdcffcbffb 7:fa 8:af9f 7:f9f8 8:8f7f 7:f76ff65ff54ff43ff32ff2f1 8:1ff0 9:0f "
        "11:eedeedceecddbeebcddcaeeabddbcc9ee9addabccb8ee89dd97ee7ac 4:ff 11:cabb8dd8 12:0ee0 "
        "11:0d 10:e6 11:6e9c 10:c95ebae5 11:ab7d 10:d7e48cc8 11:4e2e "
        "10:3e6dd6e39bb9aae21ee15dd57cc74d8bb8d49aa96cc63dd32dd21d7bb7d15cc58aa8994cc46bb6 "
        "11:d00c 10:3cc37aa72cc25bb51c8998c14b 11:c00b 10:3b 11:b00a 10:1a 9:b4 10:6aa67997 "
        "11:a009 10:90 9:b388 10:2b5a 9:b2 10:a51bb169 9:96a4 10:4a78 "
        "9:873aa359952aa2a168867749943993588529677692199148845775388366288218477481 10:0880 "
        "9:566517 10:0770 8:73 9:3727 8:72466455713663455426621661 9:0660 8:355344255215 9:0550 "
        "7:51 8:3443 7:2442331441 8:0440 7:2332 6:1331 7:0330 6:22 5:1221 6:0220 4:11011000"
    ),
}
_QUAD_CODES = ("6:0b0f0d0e0705 5:0906030a0c 4:02010408 1:00", "4:0f0e0d0c0b0a09080706050403020100")
# The first half of the synthesis filter, which is symmetric, in units of 2 to the -16.
_FILTER = (
    "0 -1 -1 -1 -1 -1 -1 -2 -2 -2 -2 -3 -3 -4 -4 -5 -5 -6 -7 -7 -8 -9 -10 -11 -13 -14 -16 -17 -19 "
    "-21 -24 -26 -29 -31 -35 -38 -41 -45 -49 -53 -58 -63 -68 -73 -79 -85 -91 -97 -104 -111 -117 "
    "-125 -132 -139 -147 -154 -161 -169 -176 -183 -190 -196 -202 -208 -213 -218 -222 -225 -227 "
    "-228 -228 -227 -224 -221 -215 -208 -200 -189 -177 -163 -146 -127 -106 -83 -57 -29 2 36 72 "
    "111 153 197 244 294 347 401 459 519 581 645 711 779 848 919 991 1064 1137 1210 1283 1356 "
    "1428 1498 1567 1634 1698 1759 1817 1870 1919 1962 2001 2032 2057 2075 2085 2087 2080 2063 "
    "2037 2000 1952 1893 1822 1739 1644 1535 1414 1280 1131 970 794 605 402 185 -45 -288 -545 "
    "-814 -1095 -1388 -1692 -2006 -2330 -2663 -3004 -3351 -3705 -4063 -4425 -4788 -5153 -5517 "
    "-5879 -6237 -6589 -6935 -7271 -7597 -7910 -8209 -8491 -8755 -8998 -9219 -9416 -9585 -9727 "
    "-9838 -9916 -9959 -9966 -9935 -9863 -9750 -9592 -9389 -9139 -8840 -8492 -8092 -7640 -7134 "
    "-6574 -5959 -5288 -4561 -3776 -2935 -2037 -1082 -70 998 2122 3300 4533 5818 7154 8540 9975 "
    "11455 12980 14548 16155 17799 19478 21189 22929 24694 26482 28289 30112 31947 33791 35640 "
    "37489 39336 41176 43006 44821 46617 48390 50137 51853 53534 55178 56778 58333 59838 61289 "
    "62684 64019 65290 66494 67629 68692 69679 70590 71420 72169 72835 73415 73908 74313 74630 "
    "74856 74992 75038"
)
# The widths of the bands that share a scale factor, in long blocks and then in short ones.
_BANDS = {
    44100: (
        "4 4 4 4 4 4 6 6 8 8 10 12 16 20 24 28 34 42 50 54 76 158",
        "4 4 4 4 6 8 10 12 14 18 22 30 56",
    ),
    48000: (
        "4 4 4 4 4 4 6 6 6 8 10 12 16 18 22 28 34 40 46 54 54 192",
        "4 4 4 4 6 6 10 12 14 16 20 26 66",
    ),
    32000: (
        "4 4 4 4 4 4 6 6 8 10 12 16 20 24 30 38 46 56 68 84 102 26",
        "4 4 4 4 6 8 12 16 20 26 34 42 12",
    ),
    22050: (
        "6 6 6 6 6 6 8 10 12 14 16 20 24 28 32 38 46 52 60 68 58 54",
        "4 4 4 6 6 8 10 14 18 26 32 42 18",
    ),
    24000: (
        "6 6 6 6 6 6 8 10 12 14 16 18 22 26 32 38 46 54 62 70 76 36",
        "4 4 4 6 8 10 12 14 18 24 32 44 12",
    ),
    16000: (
        "6 6 6 6 6 6 8 10 12 14 16 20 24 28 32 38 46 52 60 68 58 54",
        "4 4 4 6 8 10 12 14 18 24 30 40 18",
    ),
    11025: (
        "6 6 6 6 6 6 8 10 12 14 16 20 24 28 32 38 46 52 60 68 58 54",
        "4 4 4 6 8 10 12 14 18 24 30 40 18",
    ),
    12000: (
        "6 6 6 6 6 6 8 10 12 14 16 20 24 28 32 38 46 52 60 68 58 54",
        "4 4 4 6 8 10 12 14 18 24 30 40 18",
    ),
    8000: (
        "12 12 12 12 12 12 16 20 24 28 32 40 48 56 64 76 90 2 2 2 2 2",
        "8 8 8 12 16 20 24 28 36 2 2 2 26",
    ),
}
RATES = tuple(_BANDS)

# An entry for a code has the symbol in its low byte, and above that its bits, signs included.
FIRST_BITS, LATER_BITS = 10, 9  # that choose an entry, and then another if that one is negative
ESCAPED = 1 << 13  # marks a pair with a 15, to which more bits are added


def _codes(listed: str) -> list[tuple[int, int, int]]:
    """Return each code, padded to the longest there can be, with its length and its symbol."""
    found, code = [], 0
    for group in listed.split():
        length, symbols = group.split(":")
        for symbol in bytes.fromhex(symbols):
            found.append((code, int(length), symbol))
            code += 1 << FIRST_BITS + LATER_BITS - int(length)
    return found


def _pair_entries() -> tuple[Array, Array]:
    """Return all tables' entries, and where each table starts, or -1 if there is no such table.

    An entry of -n stands for the table that starts at `n << LATER_BITS`.
    """
    firsts = np.zeros((1 + len(_PAIR_CODES), 1 << FIRST_BITS), np.int16)  # table 0 has only zeros
    starts = np.array([0] + [-1] * 31)
    later: list[Array] = []
    for row, (number, listed) in enumerate(_PAIR_CODES.items(), 1):
        starts[number : number + (8 if number >= 16 else 1)] = row << FIRST_BITS
        for code, length, symbol in _codes(listed):
            pair, (first, rest) = divmod(symbol, 16), divmod(code, 1 << LATER_BITS)
            entry = (length + 2 - pair.count(0)) << 8 | symbol
            if number >= 16 and 15 in pair:
                entry = ESCAPED | length << 8 | symbol
            if length <= FIRST_BITS:
                firsts[row, first : first + (1 << FIRST_BITS - length)] = entry
                continue
            if not rest:
                firsts[row, first] = -(firsts.size >> LATER_BITS) - len(later)
                later.append(np.empty(1 << LATER_BITS, np.int16))
            later[-1][rest:] = entry
    return np.concatenate([*firsts, *later]), starts


def _quad_entries() -> Array:
    entries = np.empty((2, 64), np.int16)
    for row, listed in enumerate(_QUAD_CODES):
        for code, length, symbol in _codes(listed):
            entries[row, code >> FIRST_BITS + LATER_BITS - 6 :] = (
                length + symbol.bit_count()
            ) << 8 | symbol
    return entries


def _signed(values: Array) -> Array:
    """For each row of values and each way that its code can end, give the values their signs."""
    present = values > 0
    later = present[:, ::-1].cumsum(1)[:, ::-1] - present  # signs that follow each one's own
    endings = np.arange(2 ** values.shape[1])[:, None]
    signs = 1 - 2 * (endings >> later[:, None] & 1)
    return np.array(signs * values[:, None] ** (4 / 3), np.float32).ravel()


PAIRS, PAIR_STARTS = _pair_entries()
ESCAPE_BITS = np.array([0] * 16 + [1, 2, 3, 4, 6, 8, 10, 13, 4, 5, 6, 7, 8, 9, 11, 13])
QUADS = _quad_entries()
PAIR_VALUES = _signed(np.arange(256)[:, None] >> np.array([4, 0]) & 15)
QUAD_VALUES = _signed(np.arange(16)[:, None] >> np.array([3, 2, 1, 0]) & 1)
POWERS = (np.arange(15 + 2**13) ** (4 / 3)).astype(np.float32)
GAINS = (2 ** ((45 - np.arange(512)) / 4)).astype(np.float32)  # by steps below the largest
PRE_EMPHASIS = np.array([0] * 11 + [1, 1, 1, 1, 2, 2, 3, 3, 3, 2] + [0] * 18)


def _band_tables() -> tuple[Array, Array]:
    """For each rate, return the edges of long and short blocks' bands, and a short block's order.

    That is sent by band, then window, then frequency, and is wanted by frequency, then window.
    """
    edges, orders = np.full((len(RATES), 2, 40), LINES, np.int16), []
    for row, listed in enumerate(_BANDS.values()):
        long, short = (np.array(widths.split(), int) for widths in listed)
        edges[row, 0, :23] = np.cumsum([0, *long])
        edges[row, 1] = np.cumsum([0, *short.repeat(3)])
        bands = np.split(np.arange(LINES, dtype=np.int16), edges[row, 1, 3:-1:3])
        orders.append(np.concatenate([band.reshape(3, -1).T.ravel() for band in bands]))
    return edges, np.array(orders)


def _factor_tables() -> tuple[Array, Array]:
    """Return the bits of a scale factor in each of four runs, and the runs' lengths in bands.

    They go by a granule's scalefac_compress, plus 512 in MPEG-1. Lengths are for long blocks and
    for short ones.
    """
    pairs = [(0, 0), (0, 1), (0, 2), (0, 3), (3, 0), *np.argwhere(np.ones((3, 3))) + 1]
    pairs += [(4, 2), (4, 3)]
    shapes = [(5, 5, 4, 4), (5, 5, 4, 1), (4, 3, 1, 1)]
    bits = [*(np.argwhere(np.ones(shape)) for shape in shapes), np.repeat(pairs, 2, axis=1)]
    usual = [(6, 5, 5, 5), (9, 9, 9, 9)]
    lengths = [usual, [(6, 5, 7, 3), (9, 9, 12, 6)], [(11, 10, 0, 0), (15, 18, 0, 0)], usual]
    counts = [len(each) for each in bits]
    return np.concatenate(bits).astype(np.int8), np.repeat(lengths, counts, 0).astype(np.int8)


BAND_EDGES, SHORT_ORDER = _band_tables()
FACTOR_BITS, FACTOR_RUNS = _factor_tables()


def _inverse_mdct(size: int) -> Array:
    times, lines = np.ogrid[: 2 * size, :size]
    return np.array(np.cos(np.pi / (4 * size) * (2 * times + 1 + size) * (2 * lines + 1)))


def _block_tables() -> tuple[Array, Array]:
    """Return each type of block's 52 weights, and what makes a short block's lines a long one's.

    The weights are a window, and two for each of the eight butterflies that undo aliasing.
    Three short transforms, overlapped, fold at their ends as one long transform does whose window
    has short slopes. So an orthogonal matrix turns the one into the other.
    """
    long, short = (np.sin(np.pi / size * (np.arange(size) + 0.5)) for size in (36, 12))
    slow, quick = long[:18], np.concatenate([np.zeros(6), short[:6], np.ones(6)])
    slopes = [(slow, slow), (slow, quick), (quick, quick), (quick, slow)]
    aliases = np.array([-0.6, -0.535, -0.33, -0.185, -0.095, -0.041, -0.0142, -0.0037])
    weights = np.zeros((4, 52))
    for kind, (rise, fall) in enumerate(slopes):
        angles = np.arctan(0 * aliases if kind == SHORT else aliases)
        weights[kind] = np.concatenate([rise, fall[::-1], np.cos(angles), np.sin(angles)])
    three = np.zeros((36, 18))
    for window in range(3):
        three[6 + 6 * window : 18 + 6 * window, window::3] = short[:, None] * _inverse_mdct(6)
    matrix = np.zeros((18, 32))  # padded to whole vectors
    matrix[:, :18] = np.einsum("ts,t,tl->sl", three, weights[SHORT, :36], _inverse_mdct(18)) / 9
    weights[:, 9:18] *= -1  # where the transform's first half is mirrored
    return weights.astype(np.float32), matrix.astype(np.float32).ravel()


def _filter_taps() -> Array:
    """Return the weights of outputs j and 32 - j, for j to 16, at each of 16 delays.

    An even delay weighs cosine 16 + j of the subbands, and an odd one cosine 16 - j.
    """
    half = np.array(_FILTER.split(), int) / 2**16
    taps = np.concatenate([half, half[-2:0:-1]]).reshape(16, 32)
    taps *= np.resize([1, -1, -1, 1], 16)[:, None]
    taps[::2, 17:] *= -1
    outputs = np.arange(17)
    return np.ascontiguousarray(np.array([taps[:, outputs], taps[:, -outputs]]).T, np.float32)


BLOCK_WEIGHTS, SHORT_AS_LONG = _block_tables()
# The outputs that the others mirror, padded to a multiple of four.
MDCT = _inverse_mdct(18)[[*range(9), *range(18, 29)]].astype(np.float32)
_COSINES = np.cos(np.pi / 64 * np.outer(np.arange(32), np.arange(1, 32, 2))).astype(np.float32)
EVEN_COSINES, ODD_COSINES = _COSINES[::2].copy(), _COSINES[1::2].copy()
TAPS = _filter_taps()
