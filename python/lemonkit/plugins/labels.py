"""The procedure labels of a video, and what a label filter infers them from."""

import re
from dataclasses import dataclass

#: The 35 procedure types of LEMON (Che et al., 2025; CC BY 4.0), in its order.
PROCEDURES = (
    "splenectomy",
    "pancreatectomy",
    "pancreaticoduodenectomy",
    "ampullectomy",
    "hepatectomy",
    "nephrectomy",
    "jejunostomy",
    "low_anterior_resection",
    "adrenalectomy",
    "colectomy",
    "gastrectomy",
    "hysterectomy",
    "abdominoperineal_resection",
    "pulmonary_lobectomy",
    "hartmanns",
    "prostatectomy",
    "gastric_bypass",
    "hernia_repair",
    "duodenal_switch",
    "small_bowel_resection",
    "nissen_fundoplication",
    "ulcer_repair",
    "cholecystectomy",
    "appendectomy",
    "ileocolic_resection",
    "cecectomy",
    "myomectomy",
    "kidney_transplant",
    "thymectomy",
    "rectopexy",
    "adhesiolysis",
    "esophagectomy",
    "cystectomy",
    "ileorectal_anastomosis",
    "vaginectomy",
)


@dataclass(frozen=True)
class Naming:
    """The title and the file name of a video. Either may identify a patient.

    Attributes:
        title: The title in the user's table, if it has one.
        file_name: The name of the video's file.
    """

    title: str | None
    file_name: str


@dataclass(frozen=True)
class Labels:
    """What a video is said to show.

    Attributes:
        procedures: The names of its procedures, such as those in `PROCEDURES`.
        robotic: Whether the surgery is robotic, or None if that is not known.
    """

    procedures: tuple[str, ...] = ()
    robotic: bool | None = None


def procedure_names(text: str) -> list[str]:
    """Return the procedure names in free text, sorted and spelt as labels are.

    "Gastric bypass; Hartmann's" gives gastric_bypass and hartmanns.
    """
    without_apostrophes = re.sub("['\u2019]", "", text)
    names = set()
    for phrase in re.split(r"[,;|+\n]", without_apostrophes):
        words = re.findall(r"[^\W_]+", phrase)
        if words:
            names.add("_".join(words).lower())
    return sorted(names)
