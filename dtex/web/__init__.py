"""The review page: a local web server, its label store and its background training."""
