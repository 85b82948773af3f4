from logging import DEBUG

import pytest
import torch


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def log(monkeypatch):
    """Every message that goes to an mmengine logger."""
    from mmengine.logging import MMLogger

    messages = []
    monkeypatch.setattr(MMLogger, "handle", lambda _, record: messages.append(record))

    class Log:
        clear = staticmethod(messages.clear)

        @property
        def text(self):
            return "\n".join(record.getMessage() for record in messages if record.levelno > DEBUG)

        @property
        def warnings(self):
            return [record.getMessage() for record in messages if record.levelname == "WARNING"]

    return Log()
