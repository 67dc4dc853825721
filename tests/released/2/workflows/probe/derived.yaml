format_version: 2
