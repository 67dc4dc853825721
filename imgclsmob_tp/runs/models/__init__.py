"""The model that the settings name, and how images and labels are read for it."""
