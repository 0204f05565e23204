"""The lasso, and dictionary learning."""
