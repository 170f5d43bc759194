import random

from cas.delivery import joining


def test_stretches_make_the_same_file_as_copying_in_turn(tmp_path, monkeypatch):
    monkeypatch.setattr(joining, "STRETCH", 16)
    monkeypatch.setattr(joining, "CHUNK", 5)
    chooser = random.Random(1)
    for number in range(100):
        head, *parts = (chooser.randbytes(chooser.choice([0, 1, 8, 16, 50])) for _ in range(chooser.randrange(1, 7)))
        sources, path = [tmp_path / f"{number}-{each}" for each in range(len(parts))], tmp_path / str(number)
        for source, part in zip(sources, parts, strict=True):
            source.write_bytes(part)
        with path.open("xb") as file:
            file.write(head)
            joining.append_files(sources, 1, path, file)
            file.write(b"end")
        assert path.read_bytes() == b"".join([head, *parts, b"end"])
