"""What a column means, and the features that it becomes."""
