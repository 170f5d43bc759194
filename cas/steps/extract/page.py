"""A laid-out page, with the measures by which its main text is chosen."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate, compress

from cas.steps.extract.layout import Box, Layout

PROSE = 60  # bytes outside links that make a line prose
LITTLE = 200  # bytes of prose that are too few to show where the content is
SENTENCE_ENDS = (".", "!", "?", "。", "！", "？")


class Sums:
    """A number for each line. Called with an element, it gives the sum over that element's lines."""

    def __init__(self, each: list[int]) -> None:
        self.each = each
        self._running = [0, *accumulate(each)]
        self.total = self._running[-1]

    def __call__(self, box: Box) -> int:
        return self._running[box.end] - self._running[box.start]

    def between(self, start: int, end: int) -> int:
        return self._running[end] - self._running[start]

    def where(self, flags: list[bool]) -> int:
        return sum(compress(self.each, flags))

    def without(self, boxes: list[Box]) -> "Sums":
        each = self.each.copy()
        for box in boxes:
            each[box.start : box.end] = [0] * (box.end - box.start)
        return Sums(each)


class Page:
    """Sizes are bytes rather than characters, so that a Chinese sentence weighs about as much as an English one."""

    def __init__(self, layout: Layout) -> None:
        self.lines, self.boxes = layout.lines, layout.boxes
        self.whole = Box(0, len(self.lines), "body", 0, {})
        self.titles = [at for at, line in enumerate(self.lines) if line.kind == "h1"]
        sizes, unlinked, prose = [], [], []
        for line in self.lines:
            size = own = len(line.text.encode())
            if line.linked:
                own = max(size - size * line.linked // len(line.text), 0)
            sizes.append(size)
            unlinked.append(own)
            prose.append(own if (own > PROSE or line.kind in ("pre", "tr")) and own * 2 > size else 0)
        self.size, self.unlinked, self.prose = Sums(sizes), Sums(unlinked), Sums(prose)

    def inside(self, boxes: Iterable[Box]) -> list[bool]:
        """For each line, whether one of these holds it."""
        flags = [False] * len(self.lines)
        for box in boxes:
            flags[box.start : box.end] = [True] * (box.end - box.start)
        return flags

    def drop(self, boxes: list[Box]) -> None:
        """From now on their lines have no size."""
        if boxes:
            self.size, self.unlinked, self.prose = (s.without(boxes) for s in (self.size, self.unlinked, self.prose))

    def shown(self, box: Box) -> list[int]:
        """The numbers of an element's lines that have not been dropped."""
        return list(compress(range(box.start, box.end), self.size.each[box.start : box.end]))

    def has_title(self, box: Box) -> bool:
        return any(box.start <= at < box.end for at in self.titles[:3])


def alike(boxes: Iterable[Box]) -> list[list[Box]]:
    """Groups of elements that share a tag and a class. Of two that nest, the inner one is taken."""
    groups: defaultdict[tuple[str, str], list[Box]] = defaultdict(list)
    for box in boxes:
        for name in box.names.split()[:3] or [""]:
            same = groups[box.tag, name]
            if not same or same[-1].end <= box.start:
                same.append(box)
    return [same for same in groups.values() if len(same) > 1]
