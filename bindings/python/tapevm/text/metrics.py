"""What /metrics reports."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from .._scheduler import Scheduler

_SECONDS = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60]
_GAUGES = {
    "waiting": "Requests that wait for pages, or for a place in the batch",
    "running": "Requests in the batch",
    "pages": "Pages in the KV cache",
    "used_pages": "Pages that running requests use",
    "cached_pages": "Other pages that hold a prefix",
}
_COUNTERS = {
    "steps": "Steps of the scheduler",
    "computed_tokens": "Tokens that went through the model",
    "reused_tokens": "Tokens that were found in the cache",
    "generated_tokens": "Tokens that were drawn",
    "preemptions": "Times that a request gave up its pages",
}


class Metrics:
    def __init__(self, scheduler: Scheduler | None) -> None:
        self._scheduler = scheduler
        self.registry = registry = CollectorRegistry()
        self.responses = Counter(
            "tape_responses", "Responses to POST requests", ["status"], registry=registry
        )
        self.first_token, self.between_tokens = (
            Histogram(f"tape_{name}_seconds", text, buckets=_SECONDS, registry=registry)
            for name, text in [
                ("first_token", "From submitting a request to its first token"),
                ("between_tokens", "From one token of a request to its next"),
            ]
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        if self._scheduler is not None:
            info = self._scheduler.info()
            for family, names in (GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS):
                yield from (family(f"tape_{name}", text, getattr(info, name)) for name, text in names.items())
