"""The GP model of a table: its terms, its density, the search for its mode, and its fit."""
