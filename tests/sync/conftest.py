import pytest
from clones import add, assert_sound, clone, head

import cas


@pytest.fixture
def pair(store, tmp_path):
    add(store, "base")
    cas.push(store, tmp_path / "remote")
    return store, clone(tmp_path / "remote", tmp_path / "other")


@pytest.fixture(params=["first pushes first", "second pushes first"])
def meet(request, pair):
    """Brings the pair to one head, in either order, and returns what the join said."""

    def run():
        early, late = pair if request.param.startswith("first") else pair[::-1]
        cas.push(early)
        result = cas.push(late, jobs=1)
        cas.pull(early, jobs=1)
        assert result.joined and head(early) == head(late)
        assert_sound(*pair)
        return " ".join(result.notices)

    return run
