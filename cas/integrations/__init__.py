"""Adapters for datatrove, Scrapy, Ray, Hugging Face and OpenLineage."""
