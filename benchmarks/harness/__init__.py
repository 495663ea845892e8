"""What every benchmark shares: settings, tables, child processes, records and the page."""
