"""Other people's models. A file here may run where mthol is not installed."""
