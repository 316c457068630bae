"""Other methods, behind the same trainer and evaluators, and the experiments that compare them."""
