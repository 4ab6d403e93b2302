"""What the APIs share in their server role: reading a request, and writing a reply."""
