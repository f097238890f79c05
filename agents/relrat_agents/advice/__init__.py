"""`ActionAdviceAgent`, its models of discrete and continuous actions, and its feature maps."""
