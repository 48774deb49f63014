"""Where Kafka is and how to log in: the `[kafka]` table."""

import re
import ssl
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FilePath,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from tallygate._io.config_file import file_in_use, read_settings
from tallygate.faults import describe
from tallygate.topics import Topics

_is_broker = re.compile(r"([\w.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?").fullmatch


class Kafka(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    bootstrap_servers: str = "127.0.0.1:9092"
    topic_prefix: str = Field(default="judgments", pattern=r"^[A-Za-z0-9._-]{1,200}$")
    partitions: PositiveInt = 6
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None

    @property
    def topics(self) -> Topics:
        return Topics(self.topic_prefix)

    @field_validator("bootstrap_servers")
    @classmethod
    def _lists_brokers(cls, servers: str) -> str:
        if not all(_is_broker(server.strip()) for server in servers.split(",")):
            raise ValueError("must be host:port, or several with commas between, and no scheme")
        return servers

    @model_validator(mode="after")
    def _security_settings_take_effect(self) -> Self:
        sasl = self.security_protocol.startswith("SASL")
        if sasl and not (self.sasl_username and self.sasl_password):
            raise ValueError("SASL needs sasl_username and TALLYGATE_KAFKA__SASL_PASSWORD")
        for key in ("sasl_username", "sasl_password"):
            if getattr(self, key) and not sasl:
                raise ValueError(f"{key} needs security_protocol SASL_SSL or SASL_PLAINTEXT")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        if (self.ca_file or self.cert_file) and not self.security_protocol.endswith("SSL"):
            raise ValueError("ca_file and cert_file need security_protocol SSL or SASL_SSL")
        try:
            self._ssl_context()
        except OSError as error:
            raise ValueError(f"ca_file, cert_file or key_file cannot be used: {error}") from None
        return self

    def _ssl_context(self) -> ssl.SSLContext | None:
        if not self.security_protocol.endswith("SSL"):
            return None
        context = ssl.create_default_context(cafile=self.ca_file)
        if self.cert_file:
            context.load_cert_chain(self.cert_file, self.key_file)
        return context

    def client_options(self) -> dict[str, Any]:
        """The keyword arguments that every aiokafka client needs to connect."""
        return {
            "bootstrap_servers": [host.strip() for host in self.bootstrap_servers.split(",")],
            "client_id": "tallygate",
            "security_protocol": self.security_protocol,
            "ssl_context": self._ssl_context(),
            "sasl_mechanism": self.sasl_mechanism,
            "sasl_plain_username": self.sasl_username,
            "sasl_plain_password": self.sasl_password and self.sasl_password.get_secret_value(),
        }


def kafka_from_environment() -> Kafka:
    """Find Kafka as the `tallygate` command does, for a program that is given no settings."""
    try:
        return Kafka.model_validate(read_settings(file_in_use(), only="kafka").get("kafka", {}))
    except ValidationError as error:
        raise ValueError(f"the kafka settings: {describe(error)}") from None
