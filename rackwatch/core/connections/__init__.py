"""What clients of other services share: secrets, TLS, HTTP, Redfish and Kafka."""
