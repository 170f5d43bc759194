"""Steps and ranks as a training loop has them, which may be NumPy's or PyTorch's integers."""

from contextlib import suppress
from operator import index
from typing import Any


def plain_int(value: Any) -> Any:
    """Anything else stays as it is, for the caller to refuse."""
    with suppress(TypeError):
        return value if isinstance(value, bool) else index(value)
    return value
