"""Tab-separated values, plain and as spreadsheets quote them."""

import csv
from pathlib import Path

import pytest

import cas
from cas.ingest.readers.in_place import read_body

PLAIN = ["The gate was shut.", '"Come in, said the miller.', "Nobody moved.", 'It is warm."', '"Yes," we said.', '"Go"']


def texts(store):
    return [cas.cat(store, each.id).decode() for each in cas.ls(store)]


@pytest.mark.parametrize("row", ["{n}\t{text}", "{text}\t{n}", "{text}"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("in_place", [False, True])
def test_a_line_is_a_row_as_it_is_written(store, row, end, in_place):
    lines = [row.format(n="id", text="text"), *(row.format(n=n, text=text) for n, text in enumerate(PLAIN))]
    Path("a.tsv").write_bytes(end.join(lines).encode())
    cas.add(store, "a.tsv", in_place=in_place)
    assert texts(store) == PLAIN


def test_without_a_header(store):
    Path("a.tsv").write_text('1\t"Come in, come in, come in\n2\tNobody moved.\n')
    cas.add(store, "a.tsv", fields={"text": "2"})
    assert texts(store) == ['"Come in, come in, come in', "Nobody moved."]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_quoted_as_pandas_and_r_write_it(store, quoting):
    written = [*PLAIN, "Two\nlines", "a\ttab", "def f():\n\treturn 1", 'A "quote"\n\nand more']
    with open("a.tsv", "w", newline="") as file:
        csv.writer(file, delimiter="\t", quoting=quoting).writerows([("id", "text"), *enumerate(written)])
    cas.add(store, "a.tsv")
    assert texts(store) == written


def test_an_error_after_an_open_quote_names_its_own_line(store):
    Path("a.tsv").write_text('id\ttext\n1\t"Open\n2\tFine\n3\tOne\ttoo many\n')
    with pytest.raises(cas.InputError, match="line 4: the row has 3 cells"):
        cas.add(store, "a.tsv")


def test_a_row_that_format_1_added_in_place_is_read_as_it_was(tmp_path):
    (tmp_path / "a.tsv").write_text('id\ttext\n1\t"Go"\n')
    assert read_body({"file": str(tmp_path / "a.tsv"), "format": "tsv", "start": 0, "at": 1, "fields": {}}) == b"Go"
