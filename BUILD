exports_files([
    "WORKSPACE",
    "pyproject.toml",
    "requirements_lock.txt",
])
