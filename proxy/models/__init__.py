"""What is known of each model and vendor: what they accept, and what they charge."""
