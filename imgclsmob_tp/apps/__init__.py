"""The commands that serve pages: `label` and `serve`."""
