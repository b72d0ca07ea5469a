"""The DataTree: the only place that builds, reads, loads and migrates one. `docs/format.md` describes the layout."""
