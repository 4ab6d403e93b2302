"""Values, errors, HTTP and one codec per API. Private: import `turnpipe` instead."""
