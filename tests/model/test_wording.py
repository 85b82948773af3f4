"""Messages are written with flags, and a caller in Python gets keywords."""

import pytest

from mmswin.errors import ArgumentError, naming_keywords


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("Choose another --work-dir.", "Choose another work_dir."),
        ("(--tile 64 --tile-scale 1.5)", "(tile=64 tile_scale=1.5)"),
        ("Pass --bands 4,3,2, or --layout masks.", "Pass bands=[4,3,2], or layout='masks'."),
        ("Pass --data DIR.", "Pass data=DIR."),
        ("Add --cfg-options data_root=DIR.", "Add cfg_options={'data_root': DIR}."),
        ("Run `pip install --no-deps x`.", "Run `pip install --no-deps x`."),
        (
            "Cannot read sets/--old/a--b.png or --c.png",
            "Cannot read sets/--old/a--b.png or --c.png",
        ),
    ],
)
def test_flags_become_keywords(written, expected):
    with pytest.raises(ArgumentError) as raised, naming_keywords():
        raise ArgumentError(written)
    assert str(raised.value) == expected
