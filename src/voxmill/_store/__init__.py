"""The store: immutable Arrow files, and one manifest that names a version of them."""
