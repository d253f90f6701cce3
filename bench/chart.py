"""Results as an SVG bar chart. Each row has its own scale, since their units differ."""

from collections.abc import Iterable
from html import escape

from bench.report import number
from bench.rows import US, Result

_WIDTH, _LEFT, _LONGEST_BAR, _LINE = 820, 230, 340, 18


def draw(results: Iterable[Result]) -> str:
    shapes, y = [], 8
    for result in results:
        medians = [(c, result.median(c.name)) for c in result.row.contenders]
        rates = [(contender, figures["rate"]) for contender, figures in medians if figures]
        if not rates:
            continue
        y += _LINE
        title = escape(f"{result.row.name}, {result.row.unit} a second")
        shapes.append(f'<text x="12" y="{y}" font-weight="bold">{title}</text>')
        for contender, rate in rates:
            y += _LINE
            length = _LONGEST_BAR * rate / max(rate for _, rate in rates)
            ours = contender.group == US
            label = ", ".join([number(rate), *(_ratios(result) if ours else ())])
            shapes += [
                f'<text x="{_LEFT - 8}" y="{y}" text-anchor="end">{escape(contender.name)}</text>',
                f'<rect x="{_LEFT}" y="{y - 11}" width="{length:.1f}" height="13" '
                f'fill="{"#0b6bcb" if ours else "#a8b1bb"}"/>',
                f'<text x="{_LEFT + length + 6:.1f}" y="{y}">{escape(label)}</text>',
            ]
        y += _LINE // 2
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y + 8}" '
            f'viewBox="0 0 {_WIDTH} {y + 8}" font-family="sans-serif" font-size="12">',
            "<title>Operations a second. Longer is better.</title>",
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _ratios(result: Result) -> Iterable[str]:
    for target in result.row.targets:
        if target.figure == "rate" and target.against and (value := result.value(target)):
            yield f"{value:.2f}x {target.against}"
