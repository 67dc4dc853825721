"""The pages and routes of `label` and `serve`."""
