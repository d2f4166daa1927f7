"""Expected figures, and the judgement against them."""
