"""One file per stage, and the chain that joins them. Private: import `turnpipe` instead."""
