import dataclasses
import os

import pytest


@pytest.fixture(autouse=True)
def _quick_triton_interpreter(monkeypatch):
    """Leave out two things that take most of the interpreter's time and change no result.

    It patches ``triton.language`` anew at every call within a kernel, where once in a launch will
    do. And it computes a test for overflow of every integer, which only its debug mode looks at.
    """
    if os.environ.get("TRITON_INTERPRET") != "1":
        return
    from triton.runtime import interpreter

    patch, launch, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, set()

    def patch_once(function):
        if function.__module__ in patched:
            return None
        patched.add(function.__module__)
        return patch(function)

    def launch_afresh(executor, *arguments, **keywords):
        patched.clear()
        return launch(executor, *arguments, **keywords)

    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
    monkeypatch.setattr(interpreter.GridExecutor, "__call__", launch_afresh)
    builder = interpreter.interpreter_builder
    options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)
    monkeypatch.setattr(builder, "options", options)
