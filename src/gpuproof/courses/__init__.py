"""The courses of a site file: their notebooks, started slot by slot, and their labs."""
