"""What reading a data set decided, and what it found wrong."""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from mmswin.wording import say, shown

ERROR, WARNING, NOTE = SEVERITIES = ("error", "warning", "note")
TOPIC_WIDTH = 15


class Fault(Enum):
    """A kind of problem. An error leaves its image or annotation out, and stops training."""

    MISSING_IMAGE = ERROR, "Images are missing. Restore them, or name their folder by --image-dir."
    UNREADABLE = ERROR, "Files cannot be read. Replace them."
    BANDS_DIFFER = ERROR, "Images have other bands than the rest. Choose common ones with --bands."
    WRONG_SIZE = (
        ERROR,
        "Images have another size than their annotations. If they were resized afterwards, pass "
        "--wrong-sizes rescale. If only the stated width and height are wrong, pass "
        "--wrong-sizes ignore.",
    )
    BAD_RECORD = ERROR, "Entries of the annotations cannot be used. Correct or export them again."
    UNKNOWN_TURN = (
        ERROR,
        "Photos have an EXIF rotation, and nothing shows whether they were labelled as viewers "
        "show them (--drawn-on upright) or as their pixels are stored (--drawn-on stored). Try "
        "one with check-data, and look at its contact sheet.",
    )
    NOT_COCO = WARNING, "JSON files hold no COCO annotations, and are left out."
    UNUSED_FILE = (
        WARNING,
        "Annotation files are left out. Choose others with --annotations, --label-dir or --layout.",
    )
    NO_AREA = WARNING, "Objects have no area inside their image, and are left out."
    NO_SHAPE = WARNING, "Lines and points enclose nothing, and are left out."
    NO_MASK = WARNING, "Objects have no usable mask, so their box serves as one; see --boxes-only."
    REPEATED_ID = WARNING, "Annotations share an id, and are numbered anew."
    REPEATED_IMAGE = WARNING, "Images are listed more than once."
    TURNED = (
        WARNING,
        "Images have an EXIF rotation that their labels lack, so the labels are turned with them. "
        "Check them on check-data's contact sheet.",
    )
    FEW_TURNED = (
        WARNING,
        "A few photos have an EXIF rotation that their labels may or may not have, and are left "
        "out. To keep them, pass --drawn-on upright or --drawn-on stored.",
    )
    MASK_RESIZED = WARNING, "Masks have another size than their image, and are resized to it."
    UNLABELLED = WARNING, "Images have no label, and are left out."
    NO_DATA = WARNING, "Images have no pixel with data, and are left out."
    UNSEEN = WARNING, "Objects lie where their image has no data, and are left out."
    GUESSED_VALUE = WARNING, "A mask value has two possible meanings."
    UNUSED_NAMES = WARNING, "Lists of class names are not used. Choose one with --classes."
    SMEARED = (
        WARNING,
        "Masks look smeared, as by JPEG, so each pixel takes the nearest class. If every value is "
        "a class, name them all with --classes VALUE=NAME,...",
    )
    UNTRAINED_CLASS = WARNING, "Classes have no training example."
    NOTHING_TO_SCORE = WARNING, "A split has no label to score a model against."
    ALIKE_NAMES = WARNING, "Class names differ only in case, and stay separate classes."
    CLIPPED = NOTE, "Boxes reach outside their image, and are clipped."
    NO_OBJECTS = NOTE, "Images have no objects."

    def __init__(self, severity: str, summary: str) -> None:
        self.severity, self.summary = severity, summary


class Problem(NamedTuple):
    fault: Fault
    file: str
    detail: str = ""

    def __str__(self) -> str:
        return ": ".join(filter(None, (shown(self.file), self.detail)))


class Decision(NamedTuple):
    topic: str
    text: str


@dataclass
class Findings:
    decisions: list[Decision] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def decide(self, topic: str, text: str) -> None:
        self.decisions.append(Decision(topic, text))

    def add(self, fault: Fault, file: str, detail: str = "") -> None:
        self.problems.append(Problem(fault, file, detail))

    def count(self, severity: str) -> int:
        return sum(problem.fault.severity == severity for problem in self.problems)

    def has(self, fault: Fault) -> bool:
        return any(problem.fault == fault for problem in self.problems)

    def report(self) -> None:
        """Say what was decided, and what deserves a look."""
        say("\n".join([*self.describe_decisions(), *self.describe_problems(WARNING, examples=3)]))

    def describe_decisions(self) -> list[str]:
        return [f"{topic + ':':<{TOPIC_WIDTH}}{text}" for topic, text in self.decisions]

    def describe_problems(self, *severities: str, examples: int = 5) -> list[str]:
        """Each kind of problem, worst first, with the first few files that have it."""
        grouped = defaultdict(list)
        for problem in self.problems:
            grouped[problem.fault].append(problem)
        lines = []
        for fault in Fault:
            if fault.severity in severities and (found := grouped[fault]):
                lines.append(f"{fault.severity}: {fault.summary}")
                lines += [f"  {problem}" for problem in found[:examples]]
                lines += [f"  and {len(found) - examples:,} more"] * (len(found) > examples)
        return lines
