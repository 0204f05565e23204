"""The readers of the formats that hold shapes. Each converts a file to a record for each of its images."""
