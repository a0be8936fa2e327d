"""A result in a notebook: as a table, as labelled arrays and as a plot. pandas and xarray load on use."""
