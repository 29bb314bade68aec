"""Drop-in replacements for other projects' data pipelines: change an import, keep the rest."""
