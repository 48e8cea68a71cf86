"""The REST API and the Prometheus exporter."""
