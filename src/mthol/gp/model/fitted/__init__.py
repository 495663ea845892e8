"""What a fitted GP knows: predictions, relations between tasks, and the export."""
