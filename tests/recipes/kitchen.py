"""Small steps, and ways to see what a dataset delivers."""

from itertools import count

from samples import prose, write_jsonl

import cas

_serial = count()


def number(document):
    return int(document.url.rpartition("/")[2])


def longer(document, words=0):
    return len(document.text.split()) >= words


def shout(document, every=1):
    return None if every > 1 and number(document) % every else document.text.upper()


def tag(document, name="edu", below=5):
    return cas.Keep(findings=[("tag", name)] if number(document) < below else [])


def toxic(document):
    return cas.Keep(findings=[("tag", "toxic")] if number(document) < 6 else [])


def score(document, scale=1):
    return cas.Keep(scores={"edu": number(document) * scale})


def brittle(document, below=0):
    assert number(document) >= below


def halves(document):
    words = document.text.split()
    return [" ".join(words[: len(words) // 2]), " ".join(words[len(words) // 2 :])]


def named(step):
    return f"{__name__}:{step.__name__}"


def run(store, *steps, **options):
    """A step is a name or a function of this module, or a pair of that and its parameters."""
    pairs = [each if isinstance(each, tuple) else (each, {}) for each in steps]
    parameters = {step if isinstance(step, str) else named(step): given for step, given in pairs}
    return cas.run(store, list(parameters), parameters=parameters, **{"jobs": 1, **options})


def row(n):
    """Document n has 30 + 10n words, and every third three more, with an address to mask."""
    text = " ".join(prose(f"doc{n}", 60 + 10 * n).split()[: 30 + 10 * n]) + " Write to ada@example.org." * (n % 3 == 0)
    return {"url": f"https://site{n % 3}.example/{n}", "text": text}


def add(store, numbers, **options):
    path = write_jsonl(store.path.parent / f"rows{next(_serial)}.jsonl", list(map(row, numbers)))
    return cas.add(store, path, **{"license": "MIT", "source": "s", "jobs": 1, **options})


def delivered(store, dataset="main", **options):
    """The URL and text of each document of a new snapshot."""
    name = f"delivered-{next(_serial)}"
    try:
        cas.snapshot(store, name, dataset=dataset, jobs=1, **options)
    except cas.RefusedError as refusal:
        assert "empty" in str(refusal)
        return []
    return sorted((each.url, cas.cat(store, each.id).decode()) for each in cas.ls(store, name))


def numbers(store, dataset="main", **options):
    return sorted(int(url.rpartition("/")[2]) for url, _ in delivered(store, dataset, **options))


def steps_of(store, dataset="main"):
    return [each["step"].rpartition(":")[2] for each in cas.get_dataset(store, dataset).recipe]


def head(store):
    return store.view().head.hex()
