"""The examples in the README and in docs/, each with what manual.toml says that it is given."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

import checkpoints
from tokenizer_styles import STYLES

ROOT = Path(__file__).resolve().parents[2]
GIVENS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
HEADING_OR_BLOCK = re.compile(r"^#+ ([^\n]*)|^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@dataclass
class Example:
    page: Path
    line: int
    language: str
    code: str
    notes: dict

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    @property
    def given(self):
        return self.notes.get(self.language, "")


def read_examples(page):
    text, heading = page.read_text(), None
    for match in HEADING_OR_BLOCK.finditer(text):
        heading = match[1] or heading
        if match[2]:
            notes = GIVENS.get(page.stem, {}).get(heading, {})
            yield Example(page, text.count("\n", 0, match.start(3)) + 1, match[2], match[3], notes)


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [example for page in PAGES for example in read_examples(page)]


def examples_in(language):
    return [each for each in EXAMPLES if each.language == language]


def save_small_chat_model(folder):
    tokenizer = STYLES["smollm"]()
    checkpoints.save(folder, vocab_size=tokenizer.get_vocab_size())
    tokenizer.save(str(folder / "tokenizer.json"))
    template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    (folder / "chat_template.jinja").write_text(template)
