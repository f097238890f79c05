"""Code that several agents share: the base class, neural networks and seeding."""
