"""Draws the figures as SVG. The same figures and matplotlib give the same bytes."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure as Canvas

from figures import Figure

WIN, LOSS, INK = "#2a7ab0", "#d1495b", "#333333"
INCHES_A_BAR = 0.21
STYLE: dict[Any, Any] = {
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 8,
    "svg.fonttype": "none",
    "svg.hashsalt": "stoker",
}

Groups = dict[str, list[Figure]]


def group(figures: Iterable[Figure], key: Callable[[Figure], str]) -> Groups:
    groups = defaultdict(list)
    for figure in figures:
        groups[key(figure)].append(figure)
    return groups


def mean_ratio(figures: Sequence[Figure]) -> float:
    return statistics.geometric_mean(figure.ratio for figure in figures)


def caption(figures: Sequence[Figure]) -> str:
    first, *others = figures
    if others:
        worst = min(figure.ratio for figure in figures)
        return f"{mean_ratio(figures):.2f}x  (worst of {len(figures)}: {worst:.2f}x)"
    values = [f"{x:,.0f}" if x >= 100 else f"{x:.3g}" for x in (first.stoker, first.peer)]
    return f"{first.ratio:.2f}x  ({' / '.join(values)})"


def draw_bars(axes: Any, sections: dict[str, Groups], title: str, labelled: bool) -> None:
    """A bar goes from 1 to its ratio on a logarithmic axis, so that a loss points left."""
    place = 0
    beside = {"transform": axes.get_yaxis_transform(), "ha": "right", "va": "center"}
    for heading, bars in sections.items():
        if labelled:
            axes.text(-0.02, place, heading, weight="bold", **beside)
        for label, figures in bars.items():
            place += 1
            if labelled:
                axes.text(-0.02, place, label, **beside)
            if not figures:
                continue
            ratio = mean_ratio(figures)
            axes.barh(place, ratio - 1, left=1, height=0.7, color=WIN if ratio >= 1 else LOSS)
            axes.text(max(ratio, 1), place, f" {caption(figures)}", va="center", color=INK)
        place += 1
    axes.set_ylim(place - 0.4, -0.6)
    axes.axvline(1, color=INK, linewidth=0.8)
    axes.set_title(title, loc="left", weight="bold")
    axes.set_axis_off()


def save(panels: dict[str, dict[str, Groups]], path: Path) -> None:
    """The panels stand side by side, and share a scale and the first one's labels."""
    lines = sum(len(bars) + 1 for bars in next(iter(panels.values())).values())
    bars = [
        bar for sections in panels.values() for own in sections.values() for bar in own.values()
    ]
    ratios = [mean_ratio(bar) for bar in bars if bar]
    least, most = min(*ratios, 1) / 1.15, max(*ratios, 2)
    # The captions need room beyond the longest bar.
    limits = (least, most * (most / least) ** (0.3 * len(panels)))
    with matplotlib.rc_context(STYLE):
        canvas = Canvas(figsize=(7, INCHES_A_BAR * lines + 0.3))
        for index, (title, sections) in enumerate(panels.items()):
            axes = canvas.add_axes((index / len(panels), 0, 0.96 / len(panels), 1))
            axes.set(xscale="log", xlim=limits)
            draw_bars(axes, sections, title, labelled=index == 0)
        canvas.savefig(path, bbox_inches="tight", metadata={"Date": None, "Creator": None})


def draw_models(figures: Sequence[Figure], path: Path) -> None:
    """A case is a model's name, a comma, and a test."""
    machines = group(figures, lambda figure: figure.machine)
    tests = {"Prompt, tokens/s: Stoker / llama.cpp": "pp", "Generation": "tg"}

    def bars(own: list[Figure], test: str) -> Groups:
        models = group(
            own, lambda figure: figure.case.rpartition(", ")[0].upper().replace("-", " ")
        )
        return {name: [f for f in both if f", {test}" in f.case] for name, both in models.items()}

    save(
        {
            title: {machine: bars(own, test) for machine, own in machines.items()}
            for title, test in tests.items()
        },
        path,
    )


def draw_part(figures: Sequence[Figure], path: Path) -> None:
    """Cases that agree up to a colon share a bar."""
    peers = " or ".join(dict.fromkeys(figure.peer_name for figure in figures))
    title = f"{figures[0].part.capitalize()}, {figures[0].unit}: Stoker / {peers}"
    machines = group(figures, lambda figure: figure.machine)
    sections = {
        machine: group(own, lambda figure: figure.case.partition(":")[0])
        for machine, own in machines.items()
    }
    save({title: sections}, path)


def draw(figures: Iterable[Figure], folder: Path) -> None:
    """A file for each part."""
    folder.mkdir(exist_ok=True)
    for part, own in group(figures, lambda figure: figure.part).items():
        (draw_models if part == "models" else draw_part)(own, folder / f"{part}.svg")
