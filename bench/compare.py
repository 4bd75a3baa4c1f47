"""Taking turns, tuning the baselines and printing medians."""

import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import msgspec

from bench.contenders import WORKER_SETTINGS, Baseline
from bench.measure import RATE, Figures, Trial


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def alternate(entries: Mapping[str, Callable[[], Figures]], runs: int) -> dict[str, Figures]:
    """Each entry runs once in every round, so that a slow minute hurts all alike."""
    results: dict[str, list[Figures]] = {name: [] for name in entries}
    for number in range(1, runs + 1):
        for name, measure in entries.items():
            results[name].append(figures := measure())
            first = next(iter(figures))
            note(f"run {number}, {name}: {_number(figures[first])} {first}")
    return {
        name: {key: statistics.median(run[key] for run in rounds) for key in rounds[0]}
        for name, rounds in results.items()
    }


def tune(baseline: Baseline, trial: Trial, *, working: bool) -> Baseline:
    """Change one setting at a time, and keep each change that helps."""

    def rate(candidate: Baseline) -> float:
        figure = trial.throughput(candidate, working=working)[RATE]
        note(f"tuning {candidate.name}: {figure:,.0f} {RATE} with {candidate.tuning}")
        return figure

    best = rate(baseline)
    for setting, values in baseline.choices.items():
        if setting in WORKER_SETTINGS and not working:
            continue
        for value in [v for v in values if v != getattr(baseline.tuning, setting)]:
            tuning = msgspec.structs.replace(baseline.tuning, **{setting: value})
            if (figure := rate(candidate := replace(baseline, tuning=tuning))) > best:
                best, baseline = figure, candidate
    note(f"chose for {baseline.name}: {baseline.tuning}")
    return baseline


def print_table(title: str, results: Mapping[str, Figures]) -> None:
    """With a column for each entry."""
    _print_markdown(title, list(zip(*_rows(results), strict=True)))


def print_ranking(title: str, results: Mapping[str, Figures], *, reverse: bool = False) -> None:
    """With a row for each entry, in order of its first figure."""
    ranked = sorted(results.items(), key=lambda e: next(iter(e[1].values())), reverse=reverse)
    _print_markdown(title, _rows(dict(ranked)))


def _rows(results: Mapping[str, Figures]) -> list[Sequence[str]]:
    keys = dict.fromkeys(key for figures in results.values() for key in figures)
    rows = [[name, *(_number(figures.get(k)) for k in keys)] for name, figures in results.items()]
    return [["", *keys], *rows]


def _print_markdown(title: str, rows: list[Sequence[str]]) -> None:
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    print(f"\n### {title}\n")
    for label, *cells in rows:
        padded = [label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]
        print(f"| {' | '.join(padded)} |", flush=True)


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}"
