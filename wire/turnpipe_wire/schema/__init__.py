"""JSON Schemas: made from Python types, adapted to a server, and used to read an answer."""
