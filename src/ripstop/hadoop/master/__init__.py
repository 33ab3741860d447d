"""An ApplicationMaster: the part of a YARN application that gets and runs its containers."""
