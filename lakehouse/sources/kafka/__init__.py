"""Reads the topics of a Kafka cluster."""
