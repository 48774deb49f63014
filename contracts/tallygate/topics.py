"""The Kafka names that one `topic_prefix` stands for."""


class Topics:
    def __init__(self, prefix: str = "judgments") -> None:
        self.prefix = prefix
        self.requests = f"{prefix}.requests"
        self.accepted = f"{prefix}.accepted"
        self.holds = f"{prefix}.holds"
        self.marker = f"{prefix}.marker"
        self.consumer_group = f"{prefix}.workers"
        self.transactional_id = f"{prefix}.publisher"

    def for_event(self, event_type: str) -> str:
        return self.accepted if event_type == "accepted" else self.holds
