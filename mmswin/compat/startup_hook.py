"""The ``.pth`` file that activates the repairs in every Python process of an environment."""

import site
import sys
import sysconfig
from pathlib import Path

from mmswin.errors import MMSwinError

# Sorted last, so that the path entries of editable installs are in place when it runs.
_FILE_NAME = "zz_mmswin_compat.pth"
# Python runs a line of a .pth file that starts with "import". It stays silent if mmswin is gone.
_CONTENT = (
    "# Written by `mmswin compat enable`. Undo with `mmswin compat disable`, or delete this file.\n"
    "import importlib.util; importlib.util.find_spec('mmswin') "
    "and importlib.util.find_spec('mmswin.compat') "
    "and importlib.import_module('mmswin.compat').activate()\n"
)


def path() -> Path:
    """In the user's own site folder if mmswin is installed there, else in the environment's."""
    user_site = Path(site.getusersitepackages())
    if site.ENABLE_USER_SITE and user_site in Path(__file__).parents:
        return user_site / _FILE_NAME
    return Path(sysconfig.get_path("purelib")) / _FILE_NAME


def is_enabled() -> bool:
    return path().is_file()


def enable() -> None:
    try:
        path().write_text(_CONTENT, encoding="ascii")
    except OSError as error:
        raise MMSwinError(
            f"Cannot write {path()}: {error.strerror}. Use an environment that you own instead of "
            f"{sys.prefix}, or call mmswin.compat.activate() at the top of your script."
        ) from error


def disable() -> None:
    try:
        path().unlink(missing_ok=True)
    except OSError as error:
        raise MMSwinError(
            f"Cannot delete {path()}: {error.strerror}. Ask the owner of {sys.prefix} to."
        ) from error
