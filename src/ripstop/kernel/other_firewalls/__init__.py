"""Other firewalls on the host. A packet must pass them all: our accept cannot undo their drop.

`traffic` says which packets Ripstop needs, `listing` reads the other firewalls' rules, `tables`
walks a packet through those, and `blockages` joins the three. `cures` has ufw, firewalld and Docker
let the packets through.
"""
