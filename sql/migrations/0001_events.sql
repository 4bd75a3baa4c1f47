-- Events, their bytes and their receipts. There are no foreign keys on the write path: each would
-- cost a look-up per row. The ledger reports what they would have refused.

CREATE SEQUENCE inbox.serials CACHE 1;

-- A row's id is its arrival in milliseconds, then 22 bits of a serial. So a primary key also
-- serves time ranges, paging and retention, and no table needs an index on a timestamp.
CREATE FUNCTION inbox.id_at(moment timestamptz) RETURNS bigint
LANGUAGE sql STABLE PARALLEL SAFE
RETURN floor(
    least(greatest(date_part('epoch', moment) - 1577836800, -2e9), 2.199e9) * 1000 + 0.0005
)::bigint << 22;

CREATE FUNCTION inbox.new_id(moment timestamptz) RETURNS bigint
LANGUAGE sql VOLATILE
RETURN inbox.id_at(moment) | (nextval('inbox.serials') & 4194303);

-- About 19 hours of ids. In front of a random value, it keeps an index's writes among the pages of
-- the present era, however long the history. A search then looks once in each era.
CREATE FUNCTION inbox.era(id bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN id >> 48;

CREATE TABLE inbox.events (
    id bigint PRIMARY KEY,
    received_at timestamptz NOT NULL,
    signature_verified_at timestamptz NOT NULL,
    -- Shared by the events of a split request, whose ids all lie in the payload's millisecond.
    payload bigint NOT NULL,
    -- Tells a resend from a duplicate whose bytes differ. Null once erased.
    digest bigint,
    signed_at timestamptz,
    erased_at timestamptz,
    -- The event's place in a split request, from 0.
    item integer,
    sender_attempt integer,
    source text COLLATE "C" NOT NULL,
    event_id text COLLATE "C" NOT NULL,
    event_type text COLLATE "C",
    delivery_id text COLLATE "C",
    scheme text NOT NULL,
    secret_id text NOT NULL,
    -- Leads from an event to its effects, whose keys start with the destination.
    destinations text[] COLLATE "C" NOT NULL,
    -- The id comes first so that a search needs no source.
    CONSTRAINT one_event_per_id UNIQUE (event_id, source)
);

-- Lists: a filter on source, type or destination picks some of these streams and merges them.
-- "POSIX" sorts as "C" does, but only a query that names it can use this index. Otherwise a plan
-- made on a small table could look for one event by reading all of its source's.
CREATE INDEX events_by_stream ON inbox.events (
    source COLLATE "POSIX", coalesce(event_type, ''), hash_array_extended(destinations, 0), id
);
-- Search.
CREATE INDEX events_by_delivery ON inbox.events (inbox.era(id), delivery_id)
    WHERE delivery_id <> event_id;

CREATE TABLE inbox.payloads (
    id bigint PRIMARY KEY,
    -- Of the body as it arrived.
    size integer NOT NULL,
    -- MessagePack: [method, path, query, [[name, value], ...]], without credentials.
    head bytea NOT NULL,
    -- One Zstandard frame.
    body bytea NOT NULL
) WITH (toast_tuple_target = 8160);
ALTER TABLE inbox.payloads ALTER head SET STORAGE EXTERNAL, ALTER body SET STORAGE EXTERNAL;

-- Every receipt but an event's first, which the event's own row records.
CREATE TABLE inbox.duplicates (
    id bigint PRIMARY KEY,
    event bigint NOT NULL,
    received_at timestamptz NOT NULL,
    signed_at timestamptz,
    -- Also set for an item of a split request, whose bytes may be kept for its neighbours' sake.
    payload bigint,
    item integer,
    sender_attempt integer,
    differs boolean NOT NULL,
    -- Whether it differs beyond the provider's retry fields. Null until a worker has compared.
    content_differs boolean,
    event_type text COLLATE "C",
    delivery_id text COLLATE "C",
    scheme text NOT NULL,
    secret_id text NOT NULL,
    -- The id of the event that an operator made of it.
    promoted_to text COLLATE "C",
    CONSTRAINT differing_bytes_are_kept CHECK (payload IS NOT NULL OR NOT differs)
);

-- An event's receipts.
CREATE INDEX duplicates_by_event ON inbox.duplicates (event);
-- Search.
CREATE INDEX duplicates_by_delivery ON inbox.duplicates (delivery_id) WHERE delivery_id IS NOT NULL;
-- The comparison of contents, and its alert.
CREATE INDEX duplicates_that_differ ON inbox.duplicates (content_differs, id) WHERE differs;

CREATE VIEW inbox.receipts AS
SELECT id, id AS event, received_at, false AS duplicate, false AS differs,
       false AS content_differs, payload, item, event_type, delivery_id, scheme, secret_id,
       sender_attempt, signed_at, NULL::text COLLATE "C" AS promoted_to
FROM inbox.events
UNION ALL
SELECT id, event, received_at, true, differs, content_differs, payload, item, event_type,
       delivery_id, scheme, secret_id, sender_attempt, signed_at, promoted_to
FROM inbox.duplicates;

-- Signatures that do not cover the event's id, each bound to the first event that it admitted.
CREATE TABLE inbox.nonces (
    id bigint PRIMARY KEY,
    source text COLLATE "C" NOT NULL,
    digest bytea NOT NULL,
    bound_to text NOT NULL,
    CONSTRAINT one_use_per_signature UNIQUE (digest, source)
);

-- Business values that a source declares with `index`.
CREATE TABLE inbox.indexed_values (
    event bigint NOT NULL,
    name text COLLATE "C" NOT NULL,
    value text COLLATE "C" NOT NULL,
    PRIMARY KEY (event, name, value)
);

-- Search and erasure.
CREATE INDEX indexed_values_by_value ON inbox.indexed_values (value, event);
