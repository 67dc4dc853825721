format_version: 4
