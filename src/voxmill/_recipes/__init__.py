"""Recipes: the schema, the built-in TOML files, and the value that users hold."""
