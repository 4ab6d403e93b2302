"""The default transport: HTTP/1.1 on httptools. It gains no other protocol; httpx has those."""
