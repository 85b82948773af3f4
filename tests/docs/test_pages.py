"""Everything that the manual names exists, and takes the arguments that it is given there."""

import ast
import inspect
import re
from functools import cache

import pytest
import typer

from mmswin.cli import _build_app
from mmswin.cli.options import spell_out
from mmswin.runs.catalog import shipped_configs
from tests.docs import pages
from tests.docs.pages import each_page
from tests.helpers import ROOT

FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
CONFIG_NAME = re.compile(r"[a-z0-9+-]+_[a-z0-9_.-]*(coco|shapes|-\d+x\d+)")
OUR_PATH = re.compile(r"(benchmarks|configs|docs|tests|tools)/[a-z0-9_/.*+-]*")
# Of mmdet and mmseg, whose scripts have the same names as ours, and of pip.
OTHERS_FLAGS = {"--show-dir", "--no-deps", "--no-build-isolation"}


@cache
def cli_commands():
    return typer.main.get_command(_build_app()).commands


def flags_of(command):
    named = (each.opts + each.secondary_opts for each in command.params)
    return {"--help", *(flag for flags in named for flag in flags)}


def declared_extras():
    table = (ROOT / "pyproject.toml").read_text().partition("optional-dependencies]")[2]
    return set(re.findall(r"^(\w+) = \[", table.partition("\n\n")[0], re.MULTILINE))


def flags_in(script):
    return set(FLAG.findall(script.read_text()))


def parse(name, *arguments):
    """Raises where the command line would print its usage."""
    command, arguments = cli_commands()[name], spell_out(arguments)
    if hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    command.make_context(name, arguments)


def check_names(words):
    for word in words:
        if CONFIG_NAME.fullmatch(word):
            assert word in shipped_configs()
        if OUR_PATH.fullmatch(word):
            assert list(ROOT.glob(word.rstrip("/"))), f"There is no {word}"


def check_command(words):
    check_names(words)
    match words:
        case ["mmswin", *arguments]:
            parse(*arguments)
        case ["tools/dist_train.sh", config, _, *flags]:
            parse("train", config, *flags)
        case ["tools/dist_test.sh", config, checkpoint, _, *flags]:
            parse("test", config, checkpoint, *flags)
        case ["python", script, *arguments] if script.startswith("benchmarks/"):
            assert set(FLAG.findall(" ".join(arguments))) <= flags_in(ROOT / script)
        case ["make", target]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        case ["pip", "install", *wanted]:
            for extras in re.findall(r"(?:\.|mmswin)\[(.+?)\]", " ".join(wanted)):
                assert set(extras.split(",")) <= declared_extras()


def check_call(call, has_model):
    """Of a function of ours, a method of a ``Model``, or a type of ours in a config's ``dict``."""
    name, keywords = ast.unparse(call.func), {each.arg: each.value for each in call.keywords}
    arguments = call.args
    if has_model and re.fullmatch(r"model\.\w+", name):
        name, arguments = name.replace("model", "mmswin.Model"), ["self", *arguments]
    if name == "dict" and isinstance(keywords.get("type"), ast.Constant):
        name = keywords.pop("type").value
        keywords.pop("_delete_", None)
    if re.fullmatch(r"mmswin(\.\w+)+", name):
        keywords.pop(None, None)  # ** of something
        bound = inspect.signature(pages.resolve(name)).bind_partial(*arguments, **keywords)
        if command := cli_commands().get(name.rpartition(".")[2]):  # whose flags **options takes
            assert set(bound.arguments.get("options", ())) <= {p.name for p in command.params}


@each_page(pages.commands)
def test_commands_parse(page):
    for words in pages.commands(page):
        check_command(words)


@each_page(lambda page: pages.blocks(page, "python"))
def test_calls_fit_their_signatures(page):
    for block in pages.blocks(page, "python"):
        has_model = re.search(r"model = mmswin\.(load|train)\(", block.content)
        for node in ast.walk(ast.parse(block.content)):
            if isinstance(node, ast.Call):
                check_call(node, has_model)
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                check_names([node.value])


@each_page(lambda page: page.name != "CHANGELOG.md")  # which also names what has gone
def test_names_in_the_text_exist(page):
    known = OTHERS_FLAGS.union(
        *map(flags_of, cli_commands().values()), *map(flags_in, ROOT.glob("benchmarks/*.py"))
    )
    for text in (span.content for span in pages.inline(page, "code_inline")):
        words = text.split()
        check_names(words)
        if text.startswith("--"):
            assert set(FLAG.findall(text)) <= known
        elif command := re.match(r"mmswin ([a-z][a-z-]+)", text):
            assert set(FLAG.findall(text)) <= flags_of(cli_commands()[command[1]])
        elif (name := re.match(r"mmswin(\.\w+)+", text)) and name[0] != "mmswin.X":
            pages.resolve(name[0])
        elif words[0] in ("make", "pip", "python"):
            check_command([word.strip("\"'") for word in words])


@each_page()
def test_links_lead_somewhere(page):
    for link in pages.inline(page, "link_open", "image"):
        target = link.attrs.get("href") or link.attrs["src"]
        if "://" not in target:
            path, _, anchor = target.replace("%2B", "+").partition("#")
            file = (page.parent / path).resolve() if path else page
            assert file.exists(), target
            assert not anchor or anchor in pages.anchors(file), target


def test_the_index_has_every_page_and_the_list_every_command():
    index, listed = ((ROOT / "docs" / name).read_text() for name in ("README.md", "commands.md"))
    others = [page.name for page in ROOT.glob("docs/*.md") if page.name != "README.md"]
    assert [name for name in others if f"]({name}" not in index] == []
    assert [name for name in cli_commands() if f"`mmswin {name}" not in listed] == []


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("mmswin train upernet_swin-micro_shapes --epoch 3", "No such option"),
        ("mmswin train upernet_swin-nano_shapes", "upernet_swin-nano_shapes"),
        ("python benchmarks/kills.py --twice", "--twice"),
        ("pytest tests/gone", "tests/gone"),
    ],
)
def test_a_command_that_has_drifted_is_caught(line, error):
    with pytest.raises(Exception, match=error):
        check_command(line.split())


@pytest.mark.parametrize(
    "call",
    [
        "mmswin.train('a.py', step=5)",
        "model.predict('a.jpg', threshold=0.5)",
        "dict(type='mmswin.InstaBoost', probability=1)",
    ],
)
def test_a_call_that_has_drifted_is_caught(call):
    with pytest.raises((TypeError, AssertionError)):
        check_call(ast.parse(call, mode="eval").body, has_model=True)
