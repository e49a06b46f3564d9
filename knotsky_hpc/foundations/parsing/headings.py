"""Parse a column heading into its name, its temperature unit and any qualifier that changes its meaning."""

import re
import unicodedata
from dataclasses import dataclass

MULTIPOLE_PATTERN = "(l|ell|multipole)(eff|av|mean|mid|centre|center|b|bin)?"
"""The names of a column of l, as in `Heading.name`."""
_BRACKETS = re.compile(r"\[.*?\]|\(.*?\)")
_UNIT = re.compile(r"/?(?<![a-z])(u|mu|micro|m)?[ _]?k(?:_?cmb)?[ ^*]*(\d)?(?![a-z\d])")
_ONE_SIGMA = re.compile(r"(?<![\d.])(1[ _-]?(?=sigma)|68 ?%)")
_QUALIFIER = re.compile(r"[\d%]|\b(percent|rel|frac|log|ln\b|squared|sqrt|inv|db\b)|[\[(]var|/(?!-)")
_PREFIXES = {None: "", "m": "m", "u": "u", "mu": "u", "micro": "u"}


@dataclass(frozen=True)
class Heading:
    """The parts of a column heading.

    Attributes
    ----------
    text
        As written in the file.
    name
        Its lower-case letters outside brackets and units: "dlee" for "D_l^{EE} [uK^2]".
    annotation
        Its lower-case letters inside brackets, without units.
    unit
        A power of kelvin, such as "uK^2" or "mK", or None.
    has_qualifier
        Whether it states a power, a scale factor, a percentage or the like, as "sigma^2" and "error [%]" do.
    """

    text: str
    name: str
    annotation: str
    unit: str | None
    has_qualifier: bool

    @classmethod
    def from_text(cls, text: str) -> Heading:
        """Parse `text`, in any letter case, with Unicode or LaTeX symbols."""
        folded = unicodedata.normalize("NFKC", text).casefold()
        folded = folded.replace("\N{GREEK SMALL LETTER MU}", "u").replace("\N{GREEK SMALL LETTER SIGMA}", "sigma")
        folded = _ONE_SIGMA.sub("", re.sub(r"\\(mathrm|rm|text)|[\\${}]", "", folded))
        match = _UNIT.search(folded)
        unit = f"{_PREFIXES[match[1]]}K{f'^{match[2]}' if match[2] else ''}" if match else None
        folded = _UNIT.sub("", folded, count=1)
        name, annotation = (
            re.sub("[^a-z]", "", part) for part in (_BRACKETS.sub("", folded), "".join(_BRACKETS.findall(folded)))
        )
        return cls(text, name, annotation, unit, bool(_QUALIFIER.search(folded)))


def is_multipole_heading(text: str) -> bool:
    """Return whether `text` is the heading of a column of l."""
    return bool(re.fullmatch(MULTIPOLE_PATTERN, Heading.from_text(text).name))
