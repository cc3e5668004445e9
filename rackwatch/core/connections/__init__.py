"""What clients of other services share: secrets, TLS and Kafka."""
