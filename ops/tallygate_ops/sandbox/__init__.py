"""The real worker and gate with stand-ins for the models, for testing a producer or a consumer."""

from tallygate_ops.sandbox.running import Sandbox, sandbox

__all__ = ["Sandbox", "sandbox"]
