"""Recognises the headings that name a patient or an operation, and the signs that another column may do so."""

import difflib
import itertools
import re
import unicodedata
from collections.abc import Sequence
from enum import Enum, auto

from lemonkit._io.tables.cells import alphanumeric_key, fold_case


class CaseHeading(Enum):
    """What a known heading names. The earlier it is listed, the more surely its column tells patients apart."""

    PATIENT_ID = auto()
    PATIENT_NAME = auto()
    OPERATION_ID = auto()


def _heading_key(text: str) -> str:
    """Return the form in which headings are compared: without letter case, punctuation and accents."""
    decomposed = unicodedata.normalize("NFD", text)
    return alphanumeric_key("".join(letter for letter in decomposed if not unicodedata.combining(letter)))


def word_set(words: str) -> frozenset[str]:
    """Return the words of a text, each without letter case, punctuation and accents."""
    return frozenset(map(_heading_key, words.split()))


def _qualified(nouns: frozenset[str], qualifiers: frozenset[str]) -> frozenset[str]:
    """Return each noun with a qualifier after it ("Patient No") or before it ("numéro du patient")."""
    phrases = set()
    for noun, qualifier in itertools.product(nouns, qualifiers):
        phrases.add(noun + qualifier)
        phrases.update(qualifier + link + noun for link in ("", "of", "de", "du", "del", "do", "di"))
    return frozenset(phrases)


#: Words for "patient", in several languages, by which a heading or a path is known to name one.
PATIENT_WORDS = word_set(
    "patient patients patienten patiente paciente paziente pacient pacientu pacjent pacjenta pasient potilas hasta "
    "beteg pasien bệnhnhân пациент пациента пацієнт пацієнта ασθενής ασθενούς مريض المريض מטופל 患者 病人 환자 "
    "subject sujet sujeto soggetto proband probanden participant teilnehmer 被験者 受试者"
)
NUMBER_WORDS = word_set(
    "id ids no nr n num number identifier code key ref reference uid nummer numéro número codice código kod "
    "identifiant identificador kennung pseudonym номер код رقم מספר 番号 编号 編號 号 號 번호"
)
NAME_WORDS = word_set("name sname naam nom nombre nome имя фио اسم 名 氏名 姓名 명")
# These name a patient only beside a word for "number": a column headed "Hospital" names hospitals.
RECORD_WORDS = word_set("pat pt subj person hospital hosp nhs chi chart medicalrecord mr ur mrn dossier historia")
RECORD_NUMBERS = word_set(
    "mrn urn uhid pid ipp nhc bsn cpr pesel ssn pseudonym personnummer prontuário historiaclínica codicefiscale "
    "病历号 病案号 病歷號 住院号 カルテ番号 등록번호"
)
CASE_WORDS = word_set("case fall cas caso casus 症例 病例")
# Likewise, a column headed "Operation" says what was done.
OPERATION_WORDS = word_set("operation op surgery procedure intervention exam examination accession encounter admission")

# "Hospital ID" and "Hospital code" may as well name a site.
_PLAIN_NUMBERS = word_set("no nr n num number nummer numéro número")
PATIENT_IDS = (
    PATIENT_WORDS
    | RECORD_NUMBERS
    | _qualified(PATIENT_WORDS | word_set("pat pt subj person"), NUMBER_WORDS)
    | _qualified(RECORD_WORDS, _PLAIN_NUMBERS)
)
PATIENT_NAMES = _qualified(PATIENT_WORDS | word_set("pat pt"), NAME_WORDS)
# "Procedure code" says what was done.
OPERATION_IDS = (
    CASE_WORDS
    | _qualified(CASE_WORDS, NUMBER_WORDS | NAME_WORDS)
    | _qualified(OPERATION_WORDS, _PLAIN_NUMBERS | {"id"})
)

# Words within a heading that is on none of those lists.
PERSON_WORDS = PATIENT_WORDS | RECORD_NUMBERS | word_set("pat pt subj person surname lastname nachname initials nhs")
BIRTH_WORDS = word_set("dob birth birthdate birthday geburtsdatum naissance nacimiento")
GROUP_WORDS = NUMBER_WORDS | NAME_WORDS | CASE_WORDS | word_set("video clip recording sequence session folder group")
ATTRIBUTE_WORDS = word_set(
    "age sex gender bmi asa weight height width size fps duration length count date datum time year month day "
    "start end frame index row page fold consent position diagnosis indication finding pathology histology outcome "
    "grade score stage type category class label labels phase tool instrument quality difficulty confidence "
    "note notes comment comments remarks description title status surgeon operator endoscopist doctor annotator "
    "rater reviewer site centre center country department ward room theatre device scope camera modality organ "
    "anatomy location view format codec resolution bytes url link channel license licence md5 sha256 checksum "
    "x y w h x1 y1 x2 y2 xmin ymin xmax ymax area mask"
)

CODE = re.compile(
    r"[^\W\d_]{1,10}[-_ /]?\d[\w-]{0,14}"  # K-104
    r"|\d{5,12}[a-z]?"  # 4711001
    r"|0\d{1,3}"  # 007
    r"|\d{3}[- ]\d{2,3}[- ]\d{4}",  # a social security or NHS number
    re.IGNORECASE,
)
OPAQUE_ID = re.compile(r"[\da-f-]{8,64}|\d+(\.\d+){3,}", re.IGNORECASE)  # a hash, a UUID or a DICOM UID
NAME_OR_NUMBER = re.compile(r"[^\W\d_]+([ ,.'^_-]+[^\W\d_]+){0,3}\.?|\d+(\.0)?")
MIN_DISTINCT_NAMES = 4  # fewer plain words or small numbers are more likely a category
MIN_MATCHING_FRACTION = 0.8
MIN_EMBEDDED_WORD_LENGTH = 6  # shorter Latin words occur within others by accident
MISSPELLING_SIMILARITY = 0.8


def classify_heading(heading: str) -> CaseHeading | None:
    """Return what a heading names, if it is a known one for a patient or an operation."""
    key = _heading_key(heading)
    if key in PATIENT_IDS:
        return CaseHeading.PATIENT_ID
    if key in PATIENT_NAMES:
        return CaseHeading.PATIENT_NAME
    if key in OPERATION_IDS:
        return CaseHeading.OPERATION_ID
    return None


def names_patients(heading: str) -> bool:
    """Tell whether a heading is a known one for the patient, and not only for the operation."""
    return classify_heading(heading) in (CaseHeading.PATIENT_ID, CaseHeading.PATIENT_NAME)


def names_an_attribute(heading: str) -> bool:
    """Tell whether a heading names what many patients have in common, such as "Patient age" or "Surgeon ID"."""
    words = _words_in(heading)
    return bool(words & ATTRIBUTE_WORDS) and not words & BIRTH_WORDS


def heading_suggests_patients(heading: str) -> bool:
    """Tell whether a heading mentions the patient, even misspelt or within a longer one."""
    if names_patients(heading):
        return True
    if names_an_attribute(heading):
        return False
    key = _heading_key(heading)
    if _words_in(heading) & (PERSON_WORDS | BIRTH_WORDS) or key in PERSON_WORDS:
        return True
    for word in PATIENT_WORDS:
        is_distinctive = len(word) >= MIN_EMBEDDED_WORD_LENGTH or not word.isascii()
        if is_distinctive and word in key:
            return True
    return bool(difflib.get_close_matches(key, ("patient", "patientid", "subjectid"), cutoff=MISSPELLING_SIMILARITY))


def values_suggest_patients(heading: str, values: Sequence[str]) -> bool:
    """Tell whether a column's filled cells look like codes, or like names or numbers that put rows into groups."""
    if not values or names_an_attribute(heading):
        return False
    distinct = set(map(fold_case, values))
    if _mostly_match(CODE, distinct):
        return True
    if len(distinct) == len(values):
        return False  # it groups no rows
    if _words_in(heading) & GROUP_WORDS or classify_heading(heading) or _mostly_match(OPAQUE_ID, distinct):
        return True
    are_full_names = all(" " in value and value.istitle() for value in values)
    if not are_full_names and len(distinct) < MIN_DISTINCT_NAMES:
        return False
    return _mostly_match(NAME_OR_NUMBER, distinct)


def _mostly_match(pattern: re.Pattern[str], values: set[str]) -> bool:
    """Tell whether nearly all values match a pattern."""
    matching = [value for value in values if pattern.fullmatch(value)]
    return len(matching) >= MIN_MATCHING_FRACTION * len(values)


def _words_in(heading: str) -> frozenset[str]:
    """Return a heading's words, which punctuation or camel case may separate too."""
    return word_set(re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", heading))
