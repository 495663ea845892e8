"""A fit's findings, checks and pictures, as one page for someone who does not read Python."""
