"""A grouped bar chart, as SVG."""

from collections.abc import Mapping, Sequence
from html import escape

_COLOURS = ("#d9480f", "#1c7ed6", "#37b24d", "#868e96")
_LEFT, _LONGEST, _BAR, _TOP = 200, 480, 9, 56
_CLIPPED_SECONDS = 5  # A longer bar would leave the others too short to compare.


def bar_chart(groups: Mapping[str, Mapping[str, float]], series: Sequence[str], title: str) -> str:
    step = _BAR * len(series) + 10
    shapes = [f'<text x="10" y="20" font-size="14" font-weight="bold">{escape(title)}</text>']
    for place, name in enumerate(series):
        x = _LEFT + 110 * place
        shapes.append(f'<rect x="{x}" y="32" width="10" height="10" fill="{_COLOURS[place]}"/>')
        shapes.append(f'<text x="{x + 14}" y="41">{escape(name)}</text>')
    for row, (label, values) in enumerate(groups.items()):
        top = _TOP + row * step
        shapes.append(f'<text x="{_LEFT - 8}" y="{top + step // 2}" text-anchor="end">{escape(label)}</text>')
        for place, name in enumerate(series):
            if name in values:
                y, width = top + place * _BAR, round(_LONGEST * min(1, values[name] / _CLIPPED_SECONDS))
                note = f"{values[name]:.2f}{' (clipped)' if values[name] > _CLIPPED_SECONDS else ''}"
                shapes.append(
                    f'<rect x="{_LEFT}" y="{y}" width="{width}" height="{_BAR - 1}" fill="{_COLOURS[place]}"/>'
                )
                shapes.append(f'<text x="{_LEFT + width + 4}" y="{y + _BAR - 2}" font-size="9">{note}</text>')
    size = f'width="{_LEFT + _LONGEST + 80}" height="{_TOP + len(groups) * step}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join((opening, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"))
