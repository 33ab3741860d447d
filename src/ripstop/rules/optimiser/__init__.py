"""Turns a long tier into lookups, so that a first packet's cost does not grow with the policy.

In a tier the first matching rule decides, and the plain way to find it is to walk the rules in
order. Instead, each rule gets a rank, which is higher the earlier it comes. The packet carries the
highest rank that has matched so far in a field called the scratch, and a rule that matches raises
the scratch to its own rank. Rules can then be tried in any order, and those that cannot match can
be skipped. `index` skips by port, network and shared negated match, `identities` skips by the
peer's IP sets, `search` joins them, and `tiers` turns the final rank into a verdict. These always
hold:

- The search gives the same verdict as the walk, and logs the same.
- The scratch is zero before a search, and is set back to zero after it.
- Names and numbers follow from the policy and the `records`, so a restart arrives at the rules that
  the kernel has.
"""
