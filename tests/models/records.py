"""Each mode's latest outcomes. They are committed, so that any clone can continue a sweep."""

import json
from pathlib import Path
from typing import NamedTuple

import diffusers
import torch
import transformers

FOLDER = Path(__file__).with_name("outcomes")
MODES = ("eager", "compiled")


class Record(NamedTuple):
    setup: str
    outcomes: dict[str, dict]


def present_setup():
    versions = [each.__version__.split("+")[0] for each in (torch, transformers, diffusers)]
    return "the `{}` platform, with PyTorch {}, Transformers {} and Diffusers {}".format(
        torch.tpu.platform(), *versions
    )


def load(mode):
    path = FOLDER / f"{mode}.jsonl"
    if not path.exists():
        return Record(present_setup(), {})
    setup, *rows = map(json.loads, path.read_text().splitlines())
    return Record(setup, dict(rows))


def current(mode):
    """Outcomes from another platform or other versions say nothing about these."""
    record = load(mode)
    return record.outcomes if record.setup == present_setup() else {}


def add(mode, name, outcome):
    rows = [present_setup(), *sorted((current(mode) | {name: outcome}).items())]
    FOLDER.mkdir(exist_ok=True)
    partial = FOLDER / f"{mode}.partial"
    partial.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    partial.replace(partial.with_suffix(".jsonl"))
