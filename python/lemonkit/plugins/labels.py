"""What a video is said to show."""

import re
from dataclasses import dataclass

# LEMON's 35 procedures (Che et al.; CC BY 4.0), in its order.
PROCEDURES = (
    *("splenectomy", "pancreatectomy", "pancreaticoduodenectomy", "ampullectomy", "hepatectomy", "nephrectomy"),
    *("jejunostomy", "low_anterior_resection", "adrenalectomy", "colectomy", "gastrectomy", "hysterectomy"),
    *("abdominoperineal_resection", "pulmonary_lobectomy", "hartmanns", "prostatectomy", "gastric_bypass"),
    *("hernia_repair", "duodenal_switch", "small_bowel_resection", "nissen_fundoplication", "ulcer_repair"),
    *("cholecystectomy", "appendectomy", "ileocolic_resection", "cecectomy", "myomectomy", "kidney_transplant"),
    *("thymectomy", "rectopexy", "adhesiolysis", "esophagectomy", "cystectomy", "ileorectal_anastomosis"),
    "vaginectomy",
)


@dataclass(frozen=True)
class Naming:
    """`title` is from the user's table. Both it and the file's name may identify a patient."""

    title: str | None
    file_name: str


@dataclass(frozen=True)
class Labels:
    """`robotic` is None if it is not known."""

    procedures: tuple[str, ...] = ()
    robotic: bool | None = None


def procedure_names(text: str) -> list[str]:
    """The names in what a person typed: "Gastric bypass; Hartmann's" gives gastric_bypass and hartmanns."""
    names = ("_".join(re.findall(r"[^\W_]+", re.sub("['\u2019]", "", part))) for part in re.split(r"[,;|+\n]", text))
    return sorted({name.lower() for name in names if name})
