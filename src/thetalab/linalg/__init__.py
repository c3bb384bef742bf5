"""Products, statistics and decompositions of dense and sparse rows. They know no model."""
