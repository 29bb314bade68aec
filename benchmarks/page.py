"""Writing the benchmarks' tables, and a chart of their ratios, into the performance page."""

import math
import re
from html import escape
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/performance.md"
# A ratio of speeds. What takes so many "times as long" is a cost.
_RATIO = re.compile(r"^\| ([^|]*beside[^|]*) \| ([\d,.]+) times(?! as long)", re.M)
_LEFT, _DECADE, _ROW = 470, 130, 22


def publish(name, text):
    """Replace what is between a benchmark's two marks."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, rest = PAGE.read_text("utf-8").partition(start)
    assert end in rest, f"{PAGE} needs the marks {start} and {end}"
    page = f"{before}{start}\n\n{text}\n\n{end}{rest.partition(end)[2]}"
    PAGE.write_text(page, "utf-8")
    PAGE.with_suffix(".svg").write_text(chart(_RATIO.findall(page)), "utf-8")


def chart(rows):
    """Draw (work, ratio) on a logarithmic scale, largest first."""

    def x(ratio):
        return round(_LEFT + _DECADE * math.log10(max(1, float(str(ratio).replace(",", "")))))

    height = 60 + _ROW * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 920 {height}" role="img" '
        'font-family="system-ui, sans-serif" font-size="12" fill="#222">',
        '<title>Times as fast as the peer</title><rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{_LEFT}" y="18">Times as fast as the peer</text>',
    ]
    for ratio in (1, 10, 100, 1000):
        parts.append(f'<path d="M{x(ratio)} 28V{height - 26}" stroke="#ddd"/>')
        parts.append(
            f'<text x="{x(ratio)}" y="{height - 10}" text-anchor="middle">{ratio:,}</text>'
        )
    for number, (work, ratio) in enumerate(sorted(rows, key=lambda row: -x(row[1]))):
        y, label = 34 + _ROW * number, escape(work.replace("`", ""))
        parts.append(f'<text x="{_LEFT - 8}" y="{y + 11}" text-anchor="end">{label}</text>')
        parts.append(f'<path d="M{_LEFT} {y + 7}H{x(ratio)}" stroke="#3b7dd8" stroke-width="14"/>')
        parts.append(f'<text x="{x(ratio) + 6}" y="{y + 11}">{ratio}</text>')
    return "\n".join([*parts, "</svg>\n"])
