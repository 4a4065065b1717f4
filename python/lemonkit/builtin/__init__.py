"""The parts that ship with lemonkit. They arrive through the same entry point and hooks as any plugin's."""

from lemonkit.plugins import Component, hookimpl


def _part(name: str, summary: str, factory: str, version: str = "1") -> Component:
    """Built-ins carry their own versions, so that an upgrade redoes only what it changes."""
    return Component(name, summary, f"lemonkit.builtin.{factory}", version)


@hookimpl
def lemonkit_filters() -> list[Component]:
    return [
        _part("titles", "Procedure labels and the robotic flag, from titles", "filters.titles:Titles"),
        _part("storyboard", "Rejects a video that never shows a body's inside", "filters.storyboard:Storyboard", "2"),
        _part("resnet-storyboard", "LEMON's storyboard classifier", "filters.resnet:ResNetStoryboard"),
        _part("picture", "Crops to the scope's picture, and blacks out the border", "filters.picture:PictureArea", "2"),
        _part("panel", "Blacks out insets and status bars that stay in place", "filters.inset:Panel"),
        _part("overlay", "Blacks out text and logos that stay in place", "filters.overlay:StaticOverlay", "3"),
        _part("inset", "Blacks out insets and pop-ups, frame by frame", "filters.inset:Inset"),
        _part("text", "Blacks out burned-in text, frame by frame", "filters.text:Text", "3"),
        _part("blank", "Rejects black and featureless frames", "filters.blank:Blank"),
        _part("inside", "Rejects frames from outside the body, with a margin in time", "filters.inside:Inside", "2"),
        _part("resnet-frames", "LEMON's frame classifier", "filters.resnet:ResNetFrames"),
        _part("trim", "Keeps from the first to the last run of surgery", "filters.timeline:Trim"),
        _part("surgical-share", "Rejects a video with too many other frames", "filters.timeline:SurgicalShare"),
    ]


@hookimpl
def lemonkit_augmentations() -> list[Component]:
    return [
        _part("multicrop", "DINO's global and local crops", "augmentations.multicrop:MultiCrop", "2"),
        _part(
            "lemonfm", "Also crops of similar frames, from other cases", "augmentations.lemonfm:AugmentedDistillation"
        ),
    ]


@hookimpl
def lemonkit_backbones() -> list[Component]:
    return [
        _part("dinov2-small", "DINOv2 ViT-S/14 with registers", "backbones.by_name:DinoV2Small"),
        _part("timm", "timm:MODEL, with its weights; or a run's backbone folder", "backbones.by_name:Timm"),
        _part("random", "random:MODEL, one of timm's architectures with random weights", "backbones.by_name:Untrained"),
        _part("saved", "A run's backbone folder, where the network is a plugin's own", "backbones.saved:Saved"),
        _part(
            "transformers", "A folder that the transformers library saved", "backbones.from_transformers:Transformers"
        ),
        _part("file", "A checkpoint file, such as DINO's or DINOv2's", "backbones.from_file:FromFile"),
        _part("lemonfm", "lemonfm:FILE, LemonFM's checkpoint", "backbones.from_file:FromFile"),
        _part("pl-stitch", "pl-stitch:FILE, PL-Stitch's checkpoint", "backbones.from_file:FromFile"),
        _part("surgenet", "surgenet:FILE, any of SurgeNet's checkpoints", "backbones.from_file:SurgeNet"),
        _part("endovit", "endovit:FILE, EndoViT's checkpoint", "backbones.from_file:EndoViT"),
        _part("gastronet", "gastronet:FILE, any of GastroNet's checkpoints", "backbones.from_file:GastroNet"),
    ]


@hookimpl
def lemonkit_objectives() -> list[Component]:
    return [
        _part("dino", "Distillation from a moving-average teacher", "objectives.dino:Dino", "2"),
        _part("dinov2", "DINO with iBOT's hidden patches and KoLeo, for ViTs", "objectives.dinov2:DinoV2"),
    ]


@hookimpl
def lemonkit_heads() -> list[Component]:
    return [
        _part("knn", "Weighted vote of the nearest training images", "heads.knn:NearestNeighbours"),
        _part("linear", "Logistic regression, on a picture or on each patch", "heads.linear:Linear", "2"),
        _part("boosted", "Linear segmentation from the last four layers", "heads.linear:Boosted"),
        _part("dpt", "DPT's segmentation decoder", "heads.dpt:Dpt"),
        _part("tcn", "Causal multi-stage temporal convolutions, for phases", "heads.tcn:Tcn"),
    ]


@hookimpl
def lemonkit_benchmarks() -> list[Component]:
    return [
        _part(name, summary, f"benchmarks.{factory}")
        for name, summary, factory in [
            ("cholec80", "Phases and tools in cholecystectomies", "workflow:Cholec80"),
            ("m2cai16", "Phases in cholecystectomies", "workflow:M2cai16"),
            ("autolaparo", "Phases in hysterectomies", "workflow:AutoLaparo"),
            ("grasp", "Tools in robotic prostatectomies", "grasp:Grasp"),
            ("cholect50", "Tools, verbs and triplets", "cholect50:CholecT50"),
            ("cholect50-challenge-val", "Tools, verbs and phases in five videos", "cholect50:ChallengeValidation"),
            ("cholecseg8k", "Segmentation of the surgical scene", "segmentation:CholecSeg8k"),
            ("kvasir-seg", "Segmentation of polyps", "segmentation:KvasirSeg"),
            ("hyperkvasir-landmarks", "Six anatomical landmarks", "hyperkvasir:Landmarks"),
            ("hyperkvasir-mayo", "Three Mayo grades", "hyperkvasir:Mayo"),
            ("limuc", "Four Mayo grades", "limuc:Limuc"),
            ("lemon", "A whole video's procedure, and whether it is robotic", "lemon:Lemon"),
            ("folder", "Your own images, in a folder for each class", "folder:FolderPerClass"),
            ("masks", "Your own images/ and masks/", "masks:Masks"),
            ("table", "Your own CSV of images, or of times in videos", "table:Table"),
        ]
    ]
