"""The text of docs/models.md."""

import collections
import textwrap

from models import architectures, pipelines, records

INTRODUCTION = """\
# Models

`make sweep-models` writes this page from each type's latest outcome, which `tests/models/outcomes`
keeps. `MODES=compiled` runs one mode, and `RESUME=1` only what has no outcome. So an outcome can be
older than the code.

{setups}
Each model type in Transformers' Auto mappings is built once, from a shrunken configuration with
random weights, and with a head that generates if it has one. Its outputs and gradients at three
lengths, with a padding mask, must be within 0.1% of the CPU's largest value in that tensor. For a
gradient, that value is at least a hundredth of the largest in any. Four greedy tokens must be the
same. *Compiled* is `torch.compile(dynamic=True)`, with inputs of one size, such as images, marked
static. A type is *left out* if it cannot be shrunk or fails on the CPU, and *out of time* after
five minutes of CPU time. Types run in a fixed random order, so a part of them is a fair sample.
"""
PIPELINES = """\
Each has tiny random weights, and embeddings in place of its text encoders. It must draw the CPU's
picture from the same noise, within 0.002. A later call with other timesteps must compile nothing.
"""


def table(*rows):
    lines = [f"| {' | '.join(map(str, row))} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]]) + "\n"


def listing(names):
    return textwrap.fill(", ".join(names) or "None", 100, break_on_hyphens=False) + "\n"


def summary(names, mode, outcomes):
    verdicts = collections.Counter(outcomes[name]["verdict"] for name in names if name in outcomes)
    right, wrong = verdicts["right"], verdicts["wrong"]
    share = f"{right / (right + wrong + verdicts['out of time']):.1%}" if right else ""
    return (
        mode,
        right,
        wrong,
        share,
        verdicts["out of time"],
        verdicts["left out"],
        len(names) - verdicts.total(),
    )


def setups(kept):
    modes = collections.defaultdict(list)
    for mode, record in kept.items():
        modes[record.setup].append(mode)
    return "".join(
        textwrap.fill(f"{' and '.join(each).capitalize()} code ran on {setup}.", 100) + "\n"
        for setup, each in modes.items()
    )


def coverage(mode, ran):
    """Nothing, unless the inputs of every type are on record."""
    if not ran or not all("inputs" in each for each in ran):
        return []
    inputs = collections.Counter(" and ".join(each["inputs"]).replace("_", " ") for each in ran)
    generating = sum(each["generates"] for each in ran)
    return [
        f"Of the {len(ran)} right in {mode} code, {generating} generate. Their inputs were:\n",
        listing(f"{kinds} ({count})" for kinds, count in inputs.most_common()),
    ]


def page():
    names = architectures.NAMES
    kept = {mode: records.load(mode) for mode in records.MODES}
    outcomes = {mode: record.outcomes for mode, record in kept.items()}
    right = {
        mode: [each[name] for name in names if each.get(name, {}).get("verdict") == "right"]
        for mode, each in outcomes.items()
    }
    eager = {name: each for name, each in outcomes["eager"].items() if name in names}
    ran = {name: each for name, each in eager.items() if each["verdict"] != "left out"}
    wrong = [
        (name, mode, " ".join(f"{each['verdict']}: {each['why']}".split())[:90].replace("|", "/"))
        for mode in outcomes
        for name, each in outcomes[mode].items()
        if each["verdict"] in ("wrong", "out of time")
    ]
    on_host = collections.defaultdict(dict)
    for mode in outcomes:
        for name, each in outcomes[mode].items():
            for operator in each.get("on the host", ()):
                on_host[f"`{operator}`"][name] = None
    return "\n".join(
        [
            INTRODUCTION.format(setups=setups(kept)),
            table(
                (
                    f"{len(names)} types",
                    "Right",
                    "Wrong",
                    "Share right",
                    "Out of time",
                    "Left out",
                    "Not run",
                ),
                *(summary(names, mode, outcomes[mode]) for mode in outcomes),
            ),
            *(text for mode in right for text in coverage(mode, right[mode])),
            "These are checked without gradients, which fail on the CPU in evaluation mode:\n",
            listing(name for name, each in ran.items() if not each.get("has gradients", True)),
            "## Wrong or out of time\n",
            table(("Model", "Mode", "First failure"), *wrong) if wrong else "None\n",
            "## Right only in float64\n",
            "These count as right. They miss the tolerance in float32, and meet it in float64.\n",
            listing(
                sorted(
                    {
                        name
                        for mode in outcomes
                        for name, each in outcomes[mode].items()
                        if each.get("dtype") == "float64"
                    }
                )
            ),
            "## Operators that ran on the host\n",
            table(
                ("Operator", "Models"),
                *((op, ", ".join(users)) for op, users in sorted(on_host.items())),
            )
            if on_host
            else "None\n",
            "## Diffusers\n",
            PIPELINES,
            table(
                ("Pipeline", *outcomes),
                *(
                    (
                        name,
                        *(
                            outcomes[mode].get(name, {}).get("verdict", "not run")
                            for mode in outcomes
                        ),
                    )
                    for name in pipelines.MAKERS
                ),
            ),
            "## Left out\n",
            listing(sorted(eager.keys() - ran.keys())),
            "These are left out only when compiled, which fails on the CPU too:\n",
            listing(
                name
                for name in sorted(ran)
                if outcomes["compiled"].get(name, {}).get("verdict") == "left out"
            ),
        ]
    )
