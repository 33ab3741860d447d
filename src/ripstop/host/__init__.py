"""What a host should enforce. Pure: no kernel, no rules and no clock.

`updates` decodes each message once, into the values of `workloads`, `host_endpoints`, `tiers` and
`policies`, which check themselves as they are parsed. The agent's managers put those into `state`,
which checks what needs two of them (a missing policy, a set of the wrong type) and which the
compiler reads. A new field of a message goes in its type and that type's `parse`; a new setting
goes in `settings`.
"""
