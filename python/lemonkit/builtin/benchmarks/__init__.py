"""The built-in benchmarks.

`published/` reads public data sets, each with its published split. `custom/` reads the user's data, and splits it by
case. The modules beside them serve both.
"""

from lemonkit.plugins import Component

_PUBLISHED = f"{__name__}.published"
_CUSTOM = f"{__name__}.custom"

COMPONENTS: list[Component] = [
    Component("cholec80", "Phases and tools in cholecystectomies", f"{_PUBLISHED}.phases:Cholec80", "1"),
    Component("m2cai16", "Phases in cholecystectomies", f"{_PUBLISHED}.phases:M2cai16", "1"),
    Component("autolaparo", "Phases in hysterectomies", f"{_PUBLISHED}.phases:AutoLaparo", "1"),
    Component("grasp", "Tools in robotic prostatectomies", f"{_PUBLISHED}.grasp:Grasp", "1"),
    Component("cholect50", "Tools, verbs and triplets", f"{_PUBLISHED}.cholect50:CholecT50", "1"),
    Component(
        "cholect50-challenge-val",
        "Tools, verbs and phases in five videos",
        f"{_PUBLISHED}.cholect50:CholecT50ChallengeValidation",
        "1",
    ),
    Component("cholecseg8k", "Segmentation of the surgical scene", f"{_PUBLISHED}.cholecseg8k:CholecSeg8k", "1"),
    Component("kvasir-seg", "Segmentation of polyps", f"{_PUBLISHED}.kvasir_seg:KvasirSeg", "1"),
    Component(
        "hyperkvasir-landmarks", "Six anatomical landmarks", f"{_PUBLISHED}.hyperkvasir:HyperKvasirLandmarks", "1"
    ),
    Component("hyperkvasir-mayo", "Three Mayo grades", f"{_PUBLISHED}.hyperkvasir:HyperKvasirMayo", "1"),
    Component("limuc", "Four Mayo grades", f"{_PUBLISHED}.limuc:Limuc", "1"),
    Component("lemon", "A whole video's procedure, and whether it is robotic", f"{_PUBLISHED}.lemon:LemonVideos", "1"),
    Component("folder", "Your images, in a folder for each class", f"{_CUSTOM}.folder:FolderBenchmark", "1"),
    Component("masks", "Your images/ and masks/, or a tool's polygons", f"{_CUSTOM}.masks:MasksBenchmark", "1"),
    Component("table", "Your CSV of labels, or a tool's tags and boxes", f"{_CUSTOM}.table:TableBenchmark", "1"),
]
