"""The verbs that go through the admin API."""

from gateway.cli.admin import effects, events, overview, quarantine
from gateway.cli.admin.explain import explain

COMMANDS = (
    *(events.events, events.tail, events.export, events.promote, events.erase, explain),
    *(effects.replay, effects.discard, effects.jobs, effects.dead),
    *(effects.destinations, effects.pause, effects.resume),
    *(quarantine.quarantine, quarantine.recover),
    *(overview.stats, overview.timeline, overview.sources, overview.processes),
    *(overview.ledger, overview.audit, overview.openapi),
)
