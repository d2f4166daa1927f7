"""What every layer shares: outcomes, causes, records, the journal, waiting, redaction and files."""
