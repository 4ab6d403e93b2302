"""What is known of servers and models. It is all data, and no other code names a provider."""
