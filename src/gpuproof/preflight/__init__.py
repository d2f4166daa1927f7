"""What comes before a run and changes nothing: drafting a site file, and examining it against the cluster."""
