"""results.json, and the reports that are functions of it."""
