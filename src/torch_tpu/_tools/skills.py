"""Copies the skills for coding agents into a project."""

import dataclasses
from pathlib import Path

import torch_tpu


@dataclasses.dataclass
class InstalledSkills:
    files: list[str]

    def __str__(self) -> str:
        return "\n".join(f"Installed {file}" for file in self.files)


def install_skills(folder: Path, force: bool) -> InstalledSkills:
    sources = sorted(Path(torch_tpu.__file__).parent.glob("skills/*/SKILL.md"))
    texts = {folder.expanduser() / s.parent.name / s.name: s.read_bytes() for s in sources}
    for target, text in texts.items():
        if not force and target.exists() and target.read_bytes() != text:
            raise ValueError(f"{target} has been changed, or is another release's: add --force")
    for target, text in texts.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(text)
    return InstalledSkills(list(map(str, texts)))
