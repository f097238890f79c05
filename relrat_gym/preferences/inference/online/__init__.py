"""Online learning from a stream of advice, in which each answer picks or vetoes one option in one state.

`learner` is the entry point. It applies `adf` to each answer, and on a geometric schedule it refits
`rater_model` and `linear_model` to the whole log.
"""
