"""What is measured in each session, and how the composite weighs it."""
