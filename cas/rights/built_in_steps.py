"""The built-in steps, and what each one's findings mean.

This table is kept apart from `Step`, because the gate sees only a step's name and findings, not its code.
To add a step `blank_lines`, write the class `BlankLines` in `cas/steps/blank_lines.py`, and enter it in `BUILT_IN`.
"""

from typing import TYPE_CHECKING, Literal, NamedTuple

from cas.core.vocabulary import FixedSignal, Reason, passed

if TYPE_CHECKING:  # `prov run --help` reads this table
    from cas.core.sets import Members


class StepRules(NamedTuple):
    """The defaults hold for every step that is not built in."""

    dropped_as: Reason = "dropped"  # the gate's reason for the documents that it drops
    signals: tuple[FixedSignal, ...] = ()  # findings that no other step may make
    # The signal by which it grades documents, and the grade that means "nothing found". Any other grade stays when the
    # step runs again: the first pass masked what it found, so a second would wrongly call the document clean.
    levels: tuple[FixedSignal, str] | None = None
    inherited: bool = True  # text that a later step writes counts as having been through this step too
    personal_signal: FixedSignal | None = None  # in a source of personal data, a pass counts only with this finding
    depends_on: Literal["personal", "licensed"] | None = None  # its result is stale once this changes for a document
    extracts_text: bool = False  # it turns markup into text, so markup that a later step writes needs it again
    needs_parameter: bool = False  # it cannot run by its name alone
    before: str | None = None  # a step whose rewriting would hide what this one looks for


# In the order in which they should run: `prov run --help` prints those that need no parameter as its example.
BUILT_IN = {
    "extract": StepRules(dropped_as="quality", extracts_text=True),
    "quality": StepRules(dropped_as="quality"),
    "copyright": StepRules(depends_on="licensed"),
    "decontaminate": StepRules(needs_parameter=True, before="pii"),
    "pii": StepRules(
        dropped_as="pii",
        signals=("pii", "reidentification"),
        levels=("pii", "L3"),
        inherited=False,
        depends_on="personal",
        personal_signal="reidentification",
    ),
    "dedup": StepRules(dropped_as="duplicate"),
}
EXTRACTORS = [name for name, rules in BUILT_IN.items() if rules.extracts_text]


def rules_of(step: str) -> StepRules:
    return BUILT_IN.get(step, StepRules())


def still_through(signal: str, rewritten: "Members", markup: "Members") -> "Members":
    """Of new texts whose parents have all been through a step, those that count as having been through it too."""
    rules = rules_of(signal.removeprefix(passed("")))
    if not rules.inherited:
        return rewritten - rewritten
    return rewritten - markup if rules.extracts_text else rewritten
