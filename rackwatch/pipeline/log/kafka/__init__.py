"""The log of a cluster, in Apache Kafka. docs/kafka.md describes its topics."""

from rackwatch.pipeline.log.kafka.log import KafkaLog

__all__ = ["KafkaLog"]
