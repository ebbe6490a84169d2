"""Times each workload on tpu and on other contenders, in turns, and prints a Markdown table."""

import argparse
import sys
import tempfile
from statistics import median

import torch
from contenders import CONTENDERS, Outcome, measure
from timing import FIRST_CALL, ONLY_FIRST_CALL, Figures
from workloads import GROUPS

WARM_FIRST_CALL = "first call with a warm cache, s"

Column = list[Figures] | str
"""One contender's figures in each round, or why it has none."""


def one_turn(workload: str, name: str, options: argparse.Namespace) -> Outcome:
    contender = CONTENDERS[name]
    python = options.peers_python if contender.is_peer else sys.executable
    with tempfile.TemporaryDirectory() as cache:
        cold = measure(workload, name, python, cache, options.limit)
        if isinstance(cold, str) or FIRST_CALL not in cold:
            return cold
        if name == "tpu":
            warm = measure(workload, name, python, cache, options.limit, **{ONLY_FIRST_CALL: "1"})
            return warm if isinstance(warm, str) else cold | {WARM_FIRST_CALL: warm[FIRST_CALL]}
    return cold if contender.compiles else cold | {WARM_FIRST_CALL: cold[FIRST_CALL]}


def compete(workload: str, names: list[str], options: argparse.Namespace) -> dict[str, Column]:
    """Whoever fails or passes the limit sits out the remaining rounds."""
    columns: dict[str, Column] = {name: [] for name in names}
    for _ in range(options.rounds):
        for name, rounds in columns.items():
            if isinstance(rounds, list) and CONTENDERS[name].runs(workload):
                outcome = one_turn(workload, name, options)
                columns[name] = outcome if isinstance(outcome, str) else [*rounds, outcome]
    return columns


def samples(column: Column, figure: str) -> list[float]:
    return [] if isinstance(column, str) else [each[figure] for each in column if figure in each]


def cell(column: Column, figure: str, baseline: list[float]) -> str:
    if not (values := samples(column, figure)):
        return column if isinstance(column, str) else ""
    text = f"{float(f'{median(values):.4g}'):g}"
    if not baseline:
        return text
    ratios = [theirs / ours for theirs, ours in zip(values, baseline, strict=True)]
    return f"{text}, {median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_rows(workload: str, columns: dict[str, Column]) -> None:
    ours, *others = columns.values()
    measured = [column[0] for column in columns.values() if column and isinstance(column, list)]
    for figure in dict.fromkeys(name for figures in measured for name in figures) or [""]:
        theirs = (cell(column, figure, samples(ours, figure)) for column in others)
        print_row(workload, figure, cell(ours, figure, []), *theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", default="", help="only workloads whose names hold this")
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=["headline"])
    parser.add_argument("--against", nargs="*", choices=CONTENDERS, default=["cpu"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--limit", type=int, default=240, help="seconds for each process")
    parser.add_argument("--peers-python", default=sys.executable, help="has JAX and the peers")
    options = parser.parse_args()
    offered = [name for group in options.groups for name in GROUPS[group]]
    chosen = [name for name in offered if options.text.lower() in name.lower()]
    if not chosen or options.rounds < 1:
        parser.error(f"choose at least one round, and one of: {'; '.join(offered)}")

    names = list(dict.fromkeys(["tpu", *options.against]))
    print(f"tpu is on the {torch.tpu.platform()} platform, with PyTorch {torch.__version__}.")
    print("Each cell has the median, then its ratio to tpu with the range. Above 1 favours tpu.\n")
    print_row("Work", "Figure", *names)
    print("|---" * (len(names) + 2) + "|")
    unfinished = []
    for workload in chosen:
        columns = compete(workload, names, options)
        print_rows(workload, columns)
        if any(isinstance(columns.get(ours), str) for ours in ("tpu", "strict", "compiled")):
            unfinished.append(workload)
    if unfinished:
        sys.exit(f"tpu did not finish: {'; '.join(unfinished)}")


if __name__ == "__main__":
    main()
