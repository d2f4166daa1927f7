"""Many runs of one cluster: a folder of results, and what only they together can show."""
