import re
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "src/torch_tpu/skills"


def commands_of(name="*"):
    """The lines of the skills' shell blocks, in order and without repeats."""
    text = "".join(path.read_text() for path in sorted(FOLDER.glob(f"{name}/SKILL.md")))
    blocks = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    return list(dict.fromkeys(filter(None, map(str.strip, "".join(blocks).splitlines()))))
