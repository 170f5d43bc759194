import random
import shutil
from pathlib import Path

import pytest
from loopback_site import serve
from samples import page, robots, texts, write_jsonl, write_warc

import cas
from cas.ingest import opt_outs
from cas.store.storage import locked

SITE, JUNE, JULY = "https://a.example", "2026-06-01T00:00:00Z", "2026-07-01T00:00:00Z"
DENY = "User-agent: *\nDisallow: /a\n"


@pytest.fixture
def frozen(store, prov):
    prov("add", write_warc("c.warc", [robots(SITE), page(f"{SITE}/a"), page(f"{SITE}/b")]))
    prov("snapshot", "pages", "--policy", "raw")
    prov("run", "extract", "pii")
    prov("snapshot", "text")
    return store


def recheck(store, *captures):
    return cas.recheck(store, write_warc("new.warc", captures))


def test_losses_are_shown_first_and_the_state_at_fetch_time_stays(frozen, prov):
    write_warc("new.warc", [robots(SITE, DENY, when=JUNE)])
    head = cas.status(frozen).head
    first = {name: next(each for each in cas.ls(frozen, name) if each.url.endswith("/a")) for name in ("pages", "text")}
    dry = prov("recheck", "new.warc", "--dry-run")
    assert dry["snapshots"] == [{"snapshot": name, "documents": 1, "bytes": of.size} for name, of in first.items()]
    assert (dry["commit"], dry["changed"], cas.status(frozen).head) == (None, 1, head)

    heads = []
    done = cas.recheck(frozen, "new.warc", preview=lambda _: heads.append(frozen.folder.head().hex()))
    assert (heads, done.changed, done.commit) == ([head], 1, cas.status(frozen).head)
    shown = prov("show", first["text"].id)
    assert (shown["robots"], shown["reasons"]) == ("allowed", ["robots_denied"])
    assert [(each["signal"], each["value"]) for each in shown["details"]["evidence"]] == [
        ("robots", "allowed"),
        ("robots_now", "denied"),
    ]
    assert prov("check", "text", status=1)["withheld"] == {"robots_denied": 1}
    for again in (["new.warc"], []):
        assert [prov("recheck", *again)[key] for key in ("changed", "commit")] == [0, done.commit]
    assert prov("verify")["ok"]


def test_captures_that_are_already_held_count(frozen, prov):
    prov("add", write_warc("new.warc", [robots(SITE, "User-agent: NewBot\nDisallow: /a", when=JUNE)]))
    Path("crawlers.txt").write_text("NewBot\n")
    prov("crawlers", "crawlers.txt")
    assert cas.status(frozen).eligible == 2
    assert "snapshot text would lose 1 document" in prov("recheck", json=False)
    assert cas.status(frozen).eligible == 1


def test_a_later_opt_out_can_be_lifted_but_not_by_an_outage(frozen):
    recheck(frozen, robots(SITE, DENY, when=JUNE))
    assert recheck(frozen, robots(SITE, "", status=503, when="2026-06-15T00:00:00Z")).changed == 0
    lifted = recheck(frozen, robots(SITE, when=JULY))
    assert (lifted.changed, lifted.opted_out, cas.status(frozen).eligible) == (1, 0, 2)


def test_an_opt_out_at_fetch_time_is_never_lifted(store):
    cas.add(store, write_warc("c.warc", [robots(SITE, DENY), page(f"{SITE}/a")]))
    assert recheck(store, robots(SITE, when=JUNE)).changed == 1
    assert cas.status(store).withheld == {"robots_denied": 1}


def test_a_newer_capture_of_a_page_is_evidence_only_and_a_challenge_is_none(frozen):
    assert recheck(frozen, page(f"{SITE}/b", head='<meta name="robots" content="noai">', when=JUNE)).changed == 1
    assert recheck(frozen, page(f"{SITE}/b", "Wait", head="<title>Just a moment...</title>", when=JULY)).changed == 0
    status = cas.status(frozen)
    assert (status.documents, status.withheld) == (2, {"tdm_reserved": 1})


def test_rows_of_a_dataset_follow_their_sites_both_ways(store):
    cas.add(store, write_jsonl("rows.jsonl", texts(3)), assume_allowed=True)
    site = "https://site1.example"
    assert recheck(store, robots(site, "User-agent: CCBot\nDisallow: /", when=JUNE)).changed == 1
    assert cas.status(store).withheld == {"tdm_reserved": 1}
    assert recheck(store, robots(site, when=JULY)).changed == 1
    assert cas.status(store).eligible == 3


def test_a_table_is_no_evidence(frozen, prov):
    assert "web archives" in prov("recheck", write_jsonl("rows.jsonl", texts(1)), status=2)["error"]


def test_live_asks_only_for_opt_out_files_of_sites_that_were_not_removed(store, prov):
    with serve({"/robots.txt": DENY}) as site, serve({}) as removed:
        pages = [page(url) for url in (f"{site.url}/a", f"{site.url}/b", f"{removed.url}/a")]
        prov("add", write_warc(Path("c.warc"), pages), "--assume-allowed")
        prov("remove", "--url", f"{removed.url}/a", "--reason", "asked", "--yes")
        refused = prov("recheck", "--live")
        assert (refused["changed"], len(refused["problems"]), site.requests) == (0, 1, [])
        assert prov("recheck", "--live", "--allow-private", "--delay", "0")["changed"] == 1
    assert (site.requests, removed.requests) == (["/robots.txt", "/.well-known/tdmrep.json", "/ai.txt"], [])


def test_rows_without_evidence_are_not_read(store, monkeypatch):
    cas.add(store, write_jsonl("rows.jsonl", texts(70)), assume_allowed=True)
    read, survey = [], opt_outs._survey
    monkeypatch.setattr(opt_outs, "_survey", lambda *both: read.append(survey(*both)) or read[-1])
    done = recheck(store, robots("https://site1.example", "User-agent: *\nDisallow: /"))
    assert (done.checked, done.changed, sum(len(each.pages) for each in read)) == (70, 10, 10)


@pytest.mark.parametrize("seed", range(3))
def test_leaving_rows_out_changes_no_finding(store, monkeypatch, seed):
    chooser, rows = random.Random(seed), texts(40)
    rows[3]["tdm-reservation"] = "1"
    rows[4]["url"], rows[5]["url"] = rows[3]["url"], "http://www.site2.example/a"
    rows = [row | {"fetched_at": JUNE} if chooser.random() < 0.5 else row for row in rows]
    cas.add(store, write_jsonl("rows.jsonl", rows), assume_allowed=bool(seed % 2))
    twin = cas.Store(shutil.copytree(store.path, "twin"))
    for day in range(1, 7):
        site, when = f"https://site{chooser.randrange(4)}.example", f"2026-06-0{day}T00:00:00Z"
        head = chooser.choice(["", '<meta name="robots" content="noai">'])
        rules = chooser.choice(["User-agent: *\nDisallow: /", "User-agent: CCBot\nDisallow: /doc/1", ""])
        capture = chooser.choice([robots(site, rules, when=when), page(rows[6]["url"], head=head, when=when)])
        file, command, found = write_warc("new.warc", [capture]), chooser.choice([cas.add, cas.recheck]), []
        for each, few in ((store, 0), (twin, 1000)):
            monkeypatch.setattr(opt_outs, "_FEW", few)
            command(each, file)
            view = each.view()
            found.append({signal: view.verdicts(signal) for signal in view.signals()})
        assert found[0] == found[1]


def test_erasures_pass_a_recheck_which_does_not_start_again(store, monkeypatch):
    rows, erased, shown, judge = texts(70), [], [], opt_outs._judge_task
    cas.add(store, write_jsonl("rows.jsonl", rows), assume_allowed=True)

    def erase_and_judge(*both):
        with locked(store.path / "lock", wait=False):
            pass
        if len(erased) < 5:
            erased.append(cas.remove(store, "url", rows[1 + 7 * len(erased)]["url"], reason="asked", erase=True))
        return judge(*both)

    monkeypatch.setattr(opt_outs, "_judge_task", erase_and_judge)
    file = write_warc("new.warc", [robots("https://site1.example", "User-agent: *\nDisallow: /")])
    done = cas.recheck(store, file, preview=shown.append)
    assert (len(erased), len(shown), done.changed, cas.status(store).withheld) == (5, 1, 5, {"robots_denied": 5})
    assert cas.verify(store).ok
