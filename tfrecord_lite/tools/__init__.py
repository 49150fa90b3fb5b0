"""Jobs on whole datasets: copying, comparing, describing, verifying and repairing."""
