"""The race as a bar chart, readable on a light or a dark page."""

from collections.abc import Mapping

_WIDTH, _LABELS, _LINE = 680, 170, 24
_GROUPS = (
    ("Tallygate", "Decisions a second, one process, instant models", "#1f883d"),
    ("(b)", "Peers given Tallygate's gate and HTTP client", "#6e7781"),
    ("(a)", "Peers as their users would write them", "#6e7781"),
)


def bar_chart(rates: Mapping[str, float]) -> str:
    scale = (_WIDTH - _LABELS - 70) / max(rates.values())
    parts, y = [], 0
    for mark, heading, colour in _GROUPS:
        y += _LINE + 6
        parts.append(f'<text x="12" y="{y}" font-weight="600">{heading}</text>')
        for name in sorted((name for name in rates if mark in name), key=lambda n: -rates[n]):
            y += _LINE
            length = round(rates[name] * scale)
            parts += [
                f'<text x="24" y="{y}">{name.partition(" (")[0]}</text>',
                f'<rect x="{_LABELS}" y="{y - 13}" width="{length}" height="17" fill="{colour}"/>',
                f'<text x="{_LABELS + length + 6}" y="{y}">{rates[name]:,.0f}</text>',
            ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y + 18}" '
            'font-family="sans-serif" font-size="13" fill="#1f2328">',
            '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )
