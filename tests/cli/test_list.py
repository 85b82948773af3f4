import re
import sys

import pytest

from mmswin.runs import catalog


def test_words_narrow_the_list(cli):
    output = cli("list", "ATSS", "resnet")
    assert re.findall(r"^  (\S+)", output, re.M) == ["atss_r50_fpn_3x_coco"]
    assert f"1 of {len(catalog.shipped_configs())} configs" in output
    assert "The folders are " in cli("list", "yolo", fails=True)


@pytest.mark.parametrize("columns", [80, 120])
def test_a_terminal_gets_whole_names_and_descriptions_within_its_width(cli, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    output = re.sub(r"\x1b\[\d+m", "", cli("list"))
    assert max(len(line) for line in output.splitlines() if line.startswith(" ")) <= columns
    unbroken = "".join(output.split())
    for name, file in catalog.shipped_configs().items():
        assert name + catalog.describe(file).replace(" ", "") in unbroken
