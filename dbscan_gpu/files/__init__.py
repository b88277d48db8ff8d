"""Read point files and write labelled copies. A format's library is imported on first use.

`registry.read_cloud` returns a `Cloud`, `points.extract_points` selects its columns,
`points.concatenate_points` combines several files, and `writers` writes the results.
"""
