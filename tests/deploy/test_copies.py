"""A copy of production's database, run under another `environment`."""

from inbox.store import effects
from tests.support.waiting import eventually


async def test_a_copy_delivers_nothing_until_it_is_adopted_and_resumed(site, service):
    site.configure(environment="production").route("one", url=service.url)
    site.route("two", url=service.url)
    await site.gateway()
    await site.post("a")
    await site.stack.aclose()

    site.configure(environment="staging")
    worker = await site.spawn("work")
    [warning, *_] = await worker.logged("foreign_database")
    assert (warning["belongs_to"], warning["environment"]) == ("production", "staging")
    # A destination gets its row from the first claim, so both have been tried by then.
    await eventually(lambda: site.value("SELECT count(*) = 2 FROM inbox.destinations"))
    assert await site.value("SELECT sum(attempts) FROM inbox.effects") == 0

    adopted = await site.cli("adopt")

    assert "Paused destinations: one, two." in adopted.stdout, adopted.stderr
    assert await site.value("SELECT bool_and(paused) FROM inbox.destinations")
    await effects.set_paused(site.database, "one", False)
    await site.reaches({"a": "succeeded"}, "one")
    assert await site.statuses("two") == {"a": "pending"}
    assert len(service.seen) == 1
