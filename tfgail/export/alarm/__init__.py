"""The output `novelty`, which says when a policy has left the situations that it was shown."""

from tfgail.export.alarm.fitting import fit_alarm
from tfgail.export.alarm.graph import Alarm

__all__ = ["Alarm", "fit_alarm"]
