"""Running Dask graphs on a `distributed` cluster."""
