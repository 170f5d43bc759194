"""The `quality` step."""

from cas.steps.quality.languages import language as language
from cas.steps.quality.step import Quality as Quality
from cas.steps.quality.step import strings_in as strings_in
