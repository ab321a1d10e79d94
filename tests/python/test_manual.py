"""Every example in the README and in docs/. Those in CMake are built by test_installation.py."""

import functools
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import torch

import stoker
from manual import EXAMPLES, GIVENS, PAGES, ROOT, examples_in, save_small_chat_model
from torch_peer import COMPILER, IS_FULL

PACKAGE = Path(stoker.__file__).parent
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Put in place of what would take long.
SHORTER = {
    r"^(stoker finetune .*?)( --steps \d+|$)": r"\1 --steps 2",
    r"^stoker tune ": "stoker tune --seconds 0.1 --prompt 8 ",
}
if not IS_FULL:
    SHORTER[r"--trace \S+"] = ""  # It first measures the device's ceilings.


def run(command, folder, statuses=(0,)):
    environment = os.environ | {
        "PKG_CONFIG_PATH": str(PACKAGE / "lib/pkgconfig"),
        "STOKER_CACHE": str(folder / "cache"),
        "HF_HUB_OFFLINE": "1",
    }
    result = subprocess.run(
        command,
        shell=True,
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode in statuses, f"{command}\n{result.stdout[-2000:]}\n{result.stderr}"
    return result


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the files that the examples name, with a small random model for each real one."""
    folder = tmp_path_factory.mktemp("manual")
    for name in (CHAT_MODEL, "openai-community/gpt2"):
        save_small_chat_model(folder / name)
    (folder / "chats.jsonl").write_text("".join(each.code for each in examples_in("json")) * 200)
    (folder / "engine.c").symlink_to(ROOT / "examples/embed.c")
    (folder / "MODEL").symlink_to(CHAT_MODEL)
    (folder / "FILE").symlink_to("chats.jsonl")
    run("stoker quantize MODEL model.gguf --format q8_0", folder)
    return folder


def test_no_example_is_in_a_language_that_nothing_runs():
    assert {each.language for each in EXAMPLES} <= {"c", "cmake", "cpp", "json", "python", "sh"}


def test_every_link_leads_somewhere():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / name if name else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}
            assert not anchor or anchor in anchors, f"{page.name} links to {name}#{anchor}"


@pytest.mark.parametrize(
    "page", {each.page: 0 for each in examples_in("python")}, ids=lambda page: page.name
)
def test_the_python_examples_hold(folder, page, monkeypatch):
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=COMPILER))
    names = {}
    for each in examples_in("python"):
        if each.page == page:
            monkeypatch.chdir(ROOT if each.notes.get("needs_the_real_model") else folder)
            exec(GIVENS["prelude"]["python"] + each.given, names)
            exec(compile("\n" * (each.line - 1) + each.code, page, "exec"), names)


def as_program(examples, prelude):
    """Each example is a function, and the program says which one it has come to."""
    include = re.compile(r"^#include .*", re.MULTILINE)
    source = prelude + "".join(
        f"{line}\n" for each in examples for line in include.findall(each.code)
    )
    calls = ""
    for number, each in enumerate(examples):
        body = f'#line {each.line} "{each.page}"\n{include.sub("", each.code)}'
        source += f"static void example_{number}(void) {{\n{each.given}\n{{\n{body}}}\n}}\n"
        calls += f'fputs("{each}\\n", stderr);\nexample_{number}();\n'
    return f"{source}int main(void) {{\n{calls}}}\n"


@pytest.mark.parametrize(
    ("language", "compiler"), [("c", "cc -std=c99"), ("cpp", "c++ -std=c++20")]
)
def test_the_compiled_examples_run(folder, language, compiler):
    examples = [each for each in examples_in(language) if "excerpt_of" not in each.notes]
    source = folder / f"examples.{language}"
    source.write_text(as_program(examples, GIVENS["prelude"][language]))
    flags = f"$(pkg-config --cflags --libs stoker-models) -Wl,-rpath,{PACKAGE / 'lib'}"
    run(f"{compiler} -O0 -Werror {source} -o examples {flags}", folder)
    assert str(examples[-1]) in run("./examples", folder).stderr


@pytest.mark.parametrize(
    "example", [each for each in EXAMPLES if "excerpt_of" in each.notes], ids=str
)
def test_an_excerpt_is_current(example):
    source = (ROOT / example.notes["excerpt_of"]).read_text()
    assert "".join(example.code.split()) in "".join(source.split())


def check_flags_of_script(words):
    """Builds, installations and benchmarks are too long to run, but must still exist."""
    if words[0] != "./dev":
        return
    assert re.search(rf"^  {words[1]}\)", (ROOT / "dev").read_text(), re.MULTILINE)
    script = {"python": words[2:3], "bench": ["bench/compare.py"]}.get(words[1])
    if words[1:3] == ["bench", "--all"]:
        script, words = ["bench/suite.py"], words[3:]
    if script:
        source = (ROOT / script[0]).read_text()
        for flag in [word for word in words if word.startswith("--")]:
            assert f'"{flag}"' in source, f"{script[0]} has no {flag}"


@pytest.mark.parametrize("example", examples_in("sh"), ids=str)
def test_the_commands_run(folder, example):
    for line in example.code.replace("\\\n", " ").splitlines():
        check_flags_of_script(shlex.split(line, comments=True))
        command = re.sub(r"^(mpirun .*? |\./dev )(?=stoker )|^\./dev(?= run )", "", line).strip()
        command = re.sub(r"^run ", "stoker run ", command)
        if not command.startswith(("stoker ", "cc ")):
            continue
        for pattern, shorter in SHORTER.items():
            command = re.sub(pattern, shorter, command)
        run("rm -rf DIR", folder)
        if re.search("--device (cuda|vulkan)", command):
            result = run(command, folder, statuses=(0, 1))
            assert result.returncode == 0 or "is absent" in result.stderr, result.stderr
        else:
            run(command, folder)
