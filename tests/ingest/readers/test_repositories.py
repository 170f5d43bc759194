"""Folders of code: the licence, holder and revision of each file."""

import json
from pathlib import Path

import pytest
from dulwich import porcelain
from identify.vendor.licenses import LICENSES
from samples import prose, write_jsonl

import cas
from cas.rights.detect.license_files import header_license, is_license_file, read_license_file

TEXTS = dict(LICENSES)
MIT = TEXTS["MIT"].replace("[year] [fullname]", "2021 Orchard Tools Ltd")


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def commit(folder, remote=None):
    with porcelain.init(folder) as repository:
        porcelain.add(repository)
        if remote:
            porcelain.remote_add(repository, "origin", remote)
        who = b"A <a@example.org>"
        return porcelain.commit(repository, b"First", author=who, committer=who, sign=False).decode()


def held(store):
    shown = (cas.show(store, each.id) for each in cas.ls(store))
    return {each.details["metadata"]["path"]: each for each in shown}


def licenses(store):
    return {path: each.license if each.eligible else None for path, each in held(store).items()}


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_file_has_its_own_licence_or_that_of_the_nearest_file_above(store, scheme):
    write(
        {
            "tool/LICENSE": MIT,
            "tool/src/deep/a.py": "a = 1\n",
            "tool/src/b.c": "/* SPDX-License-Identifier: GPL-2.0-only */\nint b;\n",
            "tool/src/c.py": "# SPDX-License-Identifier: Acme-Internal\nc = 1\n",
            "tool/vendor/x/COPYING": TEXTS["GPL-3.0"],
            "tool/vendor/x/lib/x.js": "let x;\n",
            "tool/vendor/y/LICENSE.txt": "Copyright 2020 Y Corp. Customers may use this in one product.",
            "tool/vendor/y/y.js": "let y;\n",
        }
    )
    added = cas.add(store, f"{scheme}{Path('tool').absolute()}", license="CC0-1.0")
    found = licenses(store)
    assert [found[name] for name in ("src/deep/a.py", "src/b.c", "vendor/x/lib/x.js")] == [
        *("MIT", "GPL-2.0-only", "GPL-3.0")
    ]
    assert (found["src/c.py"], found["vendor/y/y.js"], added.withheld) == (None, None, {"license_unknown": 3})
    assert {"signal": "license", "value": "MIT", "basis": "observed"} in held(store)["src/deep/a.py"].findings
    assert "vendor/y/LICENSE.txt" in added.notices[0]
    settled = cas.add(store, "tool/vendor/y", source="y", fields={"license": ""}, license="LicenseRef-Y")
    assert (settled.eligible, settled.notices) == (2, [])


@pytest.mark.parametrize("remote", ["git@forge.example:orchard/tool.git", "https://me:pw@forge.example/orchard/tool"])
def test_attribution_names_the_repository_revision_path_and_holder(store, remote):
    write({"tool/LICENSE": MIT, "tool/src/a.py": "a = 1\n", "tool/src/b.py": "# Copyright (c) 2019 Mill Lane\nb = 1\n"})
    revision = commit("tool", remote)
    cas.add(store, "tool/src")
    cas.run(store, "pii")
    cas.snapshot(store, "v1")
    cas.export(store, "v1", "out")
    lines = [line.split("\t")[4:] for line in Path("out/ATTRIBUTION.txt").read_text().splitlines()[2:]]
    origin = ["repository: forge.example/orchard/tool", f"revision: {revision}"]
    assert sorted(lines) == [
        [*origin, "path: src/a.py", "copyright: 2021 Orchard Tools Ltd"],
        [*origin, "path: src/b.py", "copyright: 2019 Mill Lane"],
    ]


def test_what_git_does_not_have_gets_neither_its_revision_nor_its_licence(store):
    write({"tool/LICENSE": MIT, "tool/a.py": "a = 1\n"})
    commit("tool")
    write({"tool/a.py": "a = 2\n", "tool/scraped/page.txt": prose(1), "tool/inner/b.py": "b = 1\n"})
    commit("tool/inner")
    cas.add(store, "tool")
    assert licenses(store) == {"LICENSE": "MIT", "a.py": "MIT", "scraped/page.txt": None, "b.py": None}
    assert "revision" not in held(store)["a.py"].details["metadata"]


def test_a_licence_file_outside_what_was_named_is_not_read(store):
    write({"downloads/LICENSE": MIT, "downloads/a.txt": prose(1), "downloads/more/b.txt": prose(2)})
    assert cas.add(store, ["downloads/a.txt", "downloads/more"]).withheld == {"license_unknown": 2}


def test_settings_and_fixtures_are_files_and_tables_of_texts_stay_tables(store):
    odd = {"package.json": json.dumps({"name": "x", "content": "y"}), "t/bad.json": "{", "t/a.csv": "x,y\n1,2\n"}
    write({f"tool/{name}": text for name, text in {**odd, "LICENSE": MIT, "a.js": "let a;", "t/a.zip": "PK"}.items()})
    write_jsonl("tool/rows.jsonl", [{"text": prose(n)} for n in range(2)])
    Path("tool/t/pack").write_bytes(b"\x1f\x8b\x08 is how gzip starts")
    added = cas.add(store, "tool")
    assert (added.eligible, added.withheld) == (7, {"license_unknown": 2})


def test_a_table_beside_only_a_licence_still_needs_its_text_column(store):
    write({"data/LICENSE": MIT, "data/README.md": "Notes", "data/rows.jsonl": '{"note": "a"}\n{"note": "b"}\n'})
    with pytest.raises(cas.InputError, match="--field text="):
        cas.add(store, "data")


def test_the_same_file_in_two_repositories_keeps_each_licence(store):
    for name, text in (("one", MIT), ("two", TEXTS["Apache-2.0"])):
        write({f"{name}/LICENSE": text, f"{name}/a.py": "a = 1\n"})
        assert cas.add(store, name).added == 2
    assert cas.add(store, ["one", "two"]).added == 0


def test_all_the_licence_files_of_a_folder_bind(store):
    pointer = "Use this under either of LICENSE-MIT and LICENSE-APACHE."
    write({"t/LICENSE": pointer, "t/LICENSE-MIT": MIT, "t/LICENSE-APACHE": TEXTS["Apache-2.0"], "t/a.rs": "fn a() {}"})
    cas.add(store, "t")
    assert licenses(store)["a.rs"] == "Apache-2.0 AND MIT"


@pytest.mark.parametrize("spdx", TEXTS)
def test_each_licence_is_told_from_its_relatives(spdx):
    assert read_license_file(TEXTS[spdx].replace("\n", "\r\n")).license == spdx


@pytest.mark.parametrize(
    "text",
    [
        MIT + "\nThe Software shall be used for Good, not Evil.",
        MIT + "\nIt may not be used to train models.",
        MIT.replace("without restriction", "for non-commercial purposes"),
        MIT.replace("is hereby granted", "is not granted"),
        MIT.replace(", and/or sell", ""),
        MIT.replace("Orchard Tools Ltd", "Orchard Tools Ltd, research use only"),
        '"Commons Clause": the grant below does not include the right to Sell.\n' + TEXTS["Apache-2.0"],
        "Everything under ee/ has the Enterprise terms. The rest:\n" + MIT,
        "Not under the MIT license: you may not copy this.",
        "All rights reserved.",
        "",
    ],
    ids=range(11),
)
def test_a_licence_with_further_conditions_is_not_recognised(text):
    assert read_license_file(text).license is None


def test_a_licence_file_may_only_name_its_licence():
    assert read_license_file("Copyright 2020 Mill Lane\n\nMIT\n") == ("MIT", ("2020 Mill Lane",))
    assert read_license_file("Attribution-NonCommercial 4.0 International\n\n" + prose(1)).license == "CC-BY-NC-4.0"


def test_the_names_of_licence_files():
    names = "LICENSE licence.md COPYING.LESSER MIT-LICENSE.txt license-mit UNLICENSE LICENSE_zstd.txt".split()
    others = "license.py LICENSE.java license-plate.jpg driver-license.txt check-license licenses.md".split()
    assert list(filter(is_license_file, names + others)) == names


@pytest.mark.parametrize(
    ("head", "stated"),
    [
        ("#!/bin/sh\r\n# SPDX-License-Identifier: MIT OR Apache-2.0\r\n", "MIT OR Apache-2.0"),
        ("<!-- SPDX-License-Identifier: CC-BY-4.0 -->", "CC-BY-4.0"),
        ("/*\n * SPDX-License-Identifier: GPL-2.0+\n */", "GPL-2.0+"),
        ('TAGS = [\n  "SPDX-License-Identifier: MIT",\n]', None),
        (
            "// under the terms of the GNU General Public License,\n// version 3 or any later version",
            "GPL-3.0-or-later",
        ),
        ("/* Proprietary and confidential. */", ""),
        ('import os\nNOTICE = "Licensed under the Apache License, Version 2.0"', None),
    ],
)
def test_headers(head, stated):
    assert header_license(head, notices=True) == stated


@pytest.mark.parametrize(
    "terms",
    [
        "本软件仅供学习交流，禁止商用。",
        "商用利用は禁止します。",
        "Kommerzielle Nutzung ist untersagt.",
        "Kaupallinen käyttö kielletty.",
        "Companies with over 10 staff need to buy a seat.",
        "Everything under ee/ is covered by ee/TERMS.",
        "See https://acme.example/terms",
        "Use is reserved to the authors.",
        "The documentation is under the GPL.",
        "Copyright 2020 Acme. Large firms owe us a yearly fee.",
    ],
)
def test_any_further_terms_make_a_licence_unknown(terms):
    assert read_license_file(f"{MIT}\n{terms}").license is None
    assert read_license_file(f"{terms}\n\n{MIT}").license is None


@pytest.mark.parametrize(("old", "new"), [("any person", "any student or teacher"), ("modify, ", "")])
def test_a_narrower_grant_is_unknown(old, new):
    assert read_license_file(MIT.replace(old, new)).license is None


@pytest.mark.parametrize(
    ("header", "spdx"),
    [
        ("Copyright Acme B.V. Licensed under the Elastic License\n2.0; you may not use this file except", None),
        ("you can redistribute it and/or modify\nit under the terms of the Server Side Public License", None),
        ("版权所有 某某公司，未经许可禁止商用", None),
        ("Licensed under the MIT license. Firms pay a fee.", None),
        ("This is not MIT licensed.", None),
        ("See ee/LICENSE.", None),
        ("Licensed under the Open Software License 3.0, see LICENSE.", None),
        ("Property of Acme. You may not use this file without a contract.", None),
        ("License AGPL-3.0 or later (https://www.gnu.org/licenses/agpl).", "AGPL-3.0-or-later"),
        ("Licensed under the AGPL v3", "AGPL-3.0"),
        ("License: GPLv3\nAuthor: Bo Lind", "GPL-3.0"),
        ("lib v1 | @license GPL-3.0", "GPL-3.0"),
        ("Licensed under CC BY-SA 4.0", "CC-BY-SA-4.0"),
        (TEXTS["BSD-3-Clause"], "BSD-3-Clause"),
        ("Copyright 2020 Acme. All rights reserved.\nSee the LICENSE file in the root directory.", "MIT"),
        ("Adds two numbers.", "MIT"),
    ],
    ids=range(16),
)
def test_a_header_with_terms_never_gets_the_repositorys_licence(store, header, spdx):
    write({"t/LICENSE": MIT, "t/a.py": "import os\n" + "".join(f"# {line}\n" for line in header.split("\n"))})
    cas.add(store, "t")
    assert licenses(store)["a.py"] == spdx


def test_nearer_terms_are_not_passed_over(store):
    names = ["license.html", "EULA.txt", "COPYRIGHT", "TERMS.md", "LICENSES/LicenseRef-Acme.txt"]
    write({f"t/{n}/{name}": "Use this with a paid subscription." for n, name in enumerate(names)})
    write({"t/5/package.json": '{"license": "UNLICENSED"}', "t/gpl/Cargo.toml": '[package]\nlicense = "GPL-3.0"'})
    folders = [*range(6), "node_modules/p", "gpl", "src"]
    write({"t/LICENSE": MIT} | {f"t/{folder}/x.py": f"x = '{folder}'" for folder in folders})
    cas.add(store, "t")
    found = licenses(store)
    assert [found[f"{folder}/x.py"] for folder in folders] == [None] * 7 + ["GPL-3.0", "MIT"]


def test_settings_among_source_files_need_no_licence_file(store):
    write({"t/a.py": "a = 1", "t/b.go": "package b", "t/k8s.json": '{"env": [{"name": "A", "value": "b"}]}'})
    assert cas.add(store, "t").added == 3


@pytest.mark.parametrize("in_place", [False, True])
def test_a_huge_integer_keeps_its_digits(store, in_place):
    Path("a.jsonl").write_text(json.dumps({"question": "25!", "answer": [15511210043330985984000000]}) + "\n")
    cas.add(store, "a.jsonl", license="MIT", in_place=in_place)
    cas.run(store, "pii")
    cas.snapshot(store, "v1")
    cas.export(store, "v1", "out")
    assert json.loads(next(Path("out").rglob("*.jsonl")).read_text())["answer"] == ["15511210043330985984000000"]


def test_terms_in_the_files_of_the_reuse_standard_bind(store):
    annotation = '[[annotations]]\npath = "{}"\nSPDX-License-Identifier = "{}"\n'
    write(
        {
            "tool/LICENSE": MIT,
            "tool/a.py": "a = 1\n",
            "tool/b.py": "b = 1\n",
            "tool/b.py.license": "SPDX-FileCopyrightText: 2020 Mill Lane\nSPDX-License-Identifier: GPL-2.0-only\n",
            "tool/c.py": "c = 1\n",
            "tool/c.py.license": "For customers only.\n",
            "tool/art/REUSE.toml": annotation.format("*", "MIT") + annotation.format("d.py", "CC-BY-NC-4.0"),
            "tool/art/d.py": "d = 1\n",
        }
    )
    cas.add(store, "tool")
    found = licenses(store)
    assert [found[name] for name in ("a.py", "b.py", "c.py", "art/d.py")] == ["MIT", "GPL-2.0-only", None, None]
    assert "CC-BY-NC-4.0" in held(store)["art/d.py"].license
