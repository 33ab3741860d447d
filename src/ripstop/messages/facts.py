"""Values of `HostFacts.problem` that their readers tell apart."""

HOLDS_POLICY = (
    "it enforces its earlier host policy and NOT the controller's, until that polices it, as after "
    "`ripstop protect` or `ripstop enforce`"
)
