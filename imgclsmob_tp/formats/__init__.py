"""What is stored: a model's record, checkpoints, run folders, and the upgrade of earlier formats."""
