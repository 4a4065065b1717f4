"""Normalises the text of table cells, so that different spellings of one name compare equal."""

import re
import unicodedata

FORMULA_SIGNS = ("=", "+", "-", "@")

#: The cell that marks a row as unlabelled in a `labels` column, where an empty cell is a negative.
UNLABELLED = "?"


def fold_case(name: str) -> str:
    """Return a name in lower case, with single spaces and in one Unicode form."""
    normalised = unicodedata.normalize("NFKC", name).replace("\0", "")
    return " ".join(normalised.casefold().split())


def alphanumeric_key(name: str) -> str:
    """Return only the letters and digits of a name, in lower case, so that "Patient ID" equals "patient_id"."""
    return re.sub(r"[\W_]+", "", fold_case(name))


def case_key(name: str) -> str:
    """Return the form in which the names of patients' cases are compared.

    A number loses its leading zeros, because a spreadsheet saves the case 007 as 7.
    """
    return re.sub(r"^0+(?=\d+$)", "", fold_case(name))


def strip_decimal_point(cell: str) -> str:
    """Remove a last full stop from a cell, or the ".0" that a spreadsheet adds to a whole number."""
    return re.sub(r"\.0*$", "", cell)


def escape_formula(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Return other values unchanged."""
    if isinstance(value, str) and value.lstrip().startswith(FORMULA_SIGNS):
        return f"'{value}"
    return value
