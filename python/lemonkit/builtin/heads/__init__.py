"""What learns a benchmark's labels from a backbone's features."""
