"""Docker's network driver `ripstop`, which the agent serves.

Docker never tells a driver which container it is asking for. Its API cannot say either: the
container is locked during the calls, and at boot they come before the API does. And it wants the
address at its first call. So a start goes like this:

CreateEndpoint   a pending claim holds the addresses, and the link is made with its peer down
Join             Docker has now stored the container's name with the endpoint. `storage` reads it
                 and the labels from disk. The call returns once the host enforces that policy,
                 and only then does Docker move the peer into the container
ProgramExternalConnectivity   the ports are published, if this network is the container's gateway
"""
