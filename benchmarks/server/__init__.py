"""`relrat serve` with simulated participants. All traffic is on loopback, and bounded in time."""
