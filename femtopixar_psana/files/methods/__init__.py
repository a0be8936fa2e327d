"""Each method's part of a model file.

A module here has the `SCHEMA`, `to_values(model)`, `from_values(values, dark, info)`, and
`migrate(values, version)`, which turns the values of an earlier format into those of `SCHEMA`.
"""
