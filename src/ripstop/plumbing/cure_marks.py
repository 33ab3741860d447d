"""How `doctor --fix` marks what it gives other firewalls, for `cleanup` and `import` to know."""

COMMENT = "ripstop"
"""Of a rule of ufw or iptables."""
DESCRIPTION = "Written by ripstop doctor --fix, and removed by ripstop cleanup."
"""Of a zone or policy of firewalld."""
