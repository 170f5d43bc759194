"""`status`: a dataset at a glance."""

from dataclasses import dataclass

from cas.core import refs
from cas.core.sets import Members, union
from cas.core.vocabulary import Reason
from cas.core.wording import count
from cas.recipes.selections import stale_selection
from cas.rights.advice import next_step, remedies
from cas.rights.expiry import ending_soon
from cas.rights.gate import decide, failures
from cas.rights.settings import DEFAULT_PURPOSE
from cas.rights.stand_ins import membership
from cas.store.store import Store, outliving_erasures
from cas.store.view import View


@dataclass
class Status:
    head: str
    store: str
    key: str
    dataset: str
    documents: int
    eligible: int
    withheld: dict[Reason, int]
    remedies: dict[Reason, str]
    next: str | None
    records: int
    erased: int
    snapshots: list[str]
    warnings: list[str]
    failed: dict[str, int]  # by step, the eligible documents that it failed on, which a snapshot leaves out


def warnings_for(view: View, members: Members) -> list[str]:
    waiting = len(union(members for _, members in view.sets("doomed")) - view.erased)
    erasure = f"{count(waiting, 'record')} await erasure: `prov gc` destroys those that no hold protects"
    return ending_soon(view, members) + [erasure] * bool(waiting)


@outliving_erasures
def status(store: Store, *, dataset: str = "main", purpose: str = DEFAULT_PURPOSE) -> Status:
    """What a dataset holds, what the rights rules withhold, and what to do next."""
    view = store.view().within(dataset)
    decision = decide(view, membership(view, dataset, purpose).members - view.erased, purpose=purpose)
    return Status(
        head=view.head.hex(),
        store=str(store.path),
        key=view.authority.roots[-1],
        dataset=dataset,
        documents=len(decision.members),
        eligible=len(decision.admitted),
        withheld=decision.withheld,
        remedies=remedies(view, decision, dataset=dataset),
        next=next_step(view, decision.admitted, purpose, dataset) if decision.members else "run `prov add PATH`",
        records=sum(view.counts) - len(view.erased),
        erased=len(view.erased),
        snapshots=view.ref_names(refs.SNAPSHOT),
        warnings=[*warnings_for(view, decision.members), *filter(None, [stale_selection(view, dataset)])],
        failed={step: len(of) for step, of in failures(view, decision.admitted).items()},
    )
