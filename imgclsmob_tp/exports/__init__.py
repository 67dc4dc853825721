"""Models for other runtimes, each checked in its own before it is kept."""

DESCRIPTION_FILE = "model.json"  # inside an export: its classes and preprocessing
FORMAT = "imgclsmob-tp-export"
