"""Small tools that train sequence models on your own text. docs/python.md lists the API."""
