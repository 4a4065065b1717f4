"""The names of the files in a run's folder. docs/formats.md describes their content."""

FORMAT = 2

# In a run's folder. Each training's folder has its copy of the first three.
MANIFEST_FILE = "run.json"
BEST_FOLDER = "backbone"
LAST_FOLDER = "last"
EXPORT_FOLDERS = (BEST_FOLDER, LAST_FOLDER)
TRAININGS_FOLDER = "training"
DATASET_FOLDER = "dataset"
EVALUATION_FOLDER = "evaluation"
OUTPUT_CACHE_FOLDER = "teacher-cache"
REPORT_FILE = "report.html"
RESULTS_FILE = "results.json"

# In a training's folder, `training/KEY/`.
BEST_CHECKPOINT_FILE = "choice.json"
CANDIDATES_FOLDER = "candidates"
CHECKPOINTS_FOLDER = "checkpoints"
CONTACT_SHEET_FILE = "views.jpg"
DATASET_PATH_FILE = "dataset-path.json"
INDEX_FOLDER = "index"
METRICS_FILE = "metrics.jsonl"
POOLS_FILE = "pools.npy"
STARTING_WEIGHTS_FOLDER = "start"  # it holds only their TEACHERS_FILE
TENSORBOARD_FOLDER = "tensorboard"
TIMINGS_FILE = "timings.json"
VALIDATION_SCRATCH_PREFIX = ".validation-"

# In `evaluation/`: it begins the names of fine-tuning's copies of labelled images, which are not de-identified.
LABELLED_IMAGES_PREFIX = "pictures-"

# In an exported backbone's folder: the content keys of the validation images that chose it.
VALIDATION_IMAGES_FILE = "chosen-on.json"
# There, and in a training's folder: the backbones that taught it, with their licences.
TEACHERS_FILE = "teachers.json"
# Likewise: a list of those keys for each validation that chose its starting weights, a teacher, or theirs in turn.
INHERITED_VALIDATIONS_FILE = "parents-chosen-on.json"
