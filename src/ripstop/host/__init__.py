"""What a host should enforce: its messages, checked and put in a compact form."""
