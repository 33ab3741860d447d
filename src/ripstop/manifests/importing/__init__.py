"""Another firewall's configuration, as one-line rules.

Each reader makes a `Firewall`: for each direction and IP family, a flat list in which the first
match wins, and the differences that it could not avoid. `failsafes` then allows for what Ripstop
keeps open by itself, and `writing` writes the lists as policy.
"""
