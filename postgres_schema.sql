-- Version 1 of the schema. The tables are meterd's own; the views at the end are for everyone.
-- Text that is compared has the collation "C", so its order is that of its bytes in any database.
-- A day is a number, as it is in Go. Indexes across users are on date_of(day), which no query
-- about one user spells, so that none can take the wrong index while statistics are missing.

create function meterd.date_of(day integer) returns date
  language sql immutable parallel safe return date '1970-01-01' + day;

create table meterd.ledger (
  is_only_row      boolean primary key default true check (is_only_row),
  schema_version   integer not null,
  is_restoring     boolean not null default false,
  settings_version bigint not null default random() * 1e15, -- unlike that of a schema that was dropped
  timezone         text not null default '',
  closed_through   integer not null default 0,
  events_kept_from integer not null default 0,
  steady_clock     json not null default '{}'
);
insert into meterd.ledger (schema_version) values (1);

create table meterd.plans (name text collate "C" primary key, document json not null);
create table meterd.meters (name text collate "C" primary key, document json not null);

-- Whoever changes a user's rows holds the lock of this one. Pages keep room, so that an update touches no index.
create table meterd.accounts (
  user_id text collate "C" primary key,
  epoch   bigint not null default 0,
  state   bytea
) with (fillfactor = 70);

create table meterd.quotas (user_id text collate "C" primary key, document json not null);
create index on meterd.quotas (length(user_id), user_id);

create table meterd.quota_references (
  user_id text collate "C",
  kind    smallint,
  name    text collate "C",
  primary key (user_id, kind, name)
);
create index on meterd.quota_references (kind, name, length(user_id), user_id);

create table meterd.counters (
  user_id    text collate "C",
  day        integer,
  endpoint   text collate "C",
  book       smallint,
  count      bigint not null,
  quantity   bigint not null,
  quantities jsonb,
  credited   jsonb,
  primary key (user_id, day, endpoint, book)
) with (fillfactor = 80);
create index on meterd.counters (meterd.date_of(day), length(user_id), user_id);

create table meterd.member_totals (
  user_id    text collate "C",
  day        integer,
  member     text collate "C",
  count      bigint not null,
  quantity   bigint not null,
  quantities jsonb,
  credited   jsonb,
  primary key (user_id, day, member)
) with (fillfactor = 80);
create index on meterd.member_totals ((member || ''));

create table meterd.events (
  user_id         text collate "C",
  day             integer,
  position        bigint,
  id              uuid not null,
  endpoint        text collate "C" not null,
  quantity        bigint not null,
  quantities      jsonb,
  occurred_at     timestamptz not null,
  idempotency_key text collate "C",
  key_id          uuid,
  pool            text collate "C",
  void_reason     text,
  voided_at       timestamptz,
  details         bytea,
  primary key (user_id, day, position)
) with (autovacuum_vacuum_scale_factor = 0.02);
create unique index events_in_order on meterd.events (meterd.date_of(day), position);

create table meterd.receipts (
  user_id text collate "C",
  key     bytea,
  is_gate boolean not null,
  starts  timestamptz not null,
  body    bytea not null,
  primary key (user_id, key)
) with (autovacuum_vacuum_scale_factor = 0.02);
create index on meterd.receipts (is_gate, starts);

-- A version is that of the account when it last changed the row, so that an instance can fetch what it has missed.
create table meterd.holds (
  id           uuid primary key,
  user_id      text collate "C" not null,
  pool         text collate "C",
  user_version bigint not null,
  pool_version bigint not null,
  is_open      boolean not null,
  expires      timestamptz not null,
  body         bytea not null
) with (autovacuum_vacuum_scale_factor = 0.02);
create index on meterd.holds (user_id, user_version);
create index on meterd.holds (pool, pool_version) where pool is not null;
create index on meterd.holds (length(user_id), user_id, expires) where is_open;
create index on meterd.holds (length(pool), pool, expires) where is_open and pool is not null;

create table meterd.grants (
  user_id  text collate "C",
  id       uuid unique,
  version  bigint not null,
  has_rest boolean not null,
  document json not null,
  primary key (user_id, id)
) with (fillfactor = 80);

create table meterd.api_keys (
  user_id  text collate "C",
  id       uuid unique,
  hash     bytea not null constraint one_key_for_a_hash unique,
  document json not null,
  primary key (user_id, id)
);

create table meterd.alert_marks (
  user_id      text collate "C",
  period_start integer,
  policy       text collate "C",
  endpoint     text collate "C",
  percent      bigint,
  size         bigint not null,
  primary key (user_id, period_start, policy, endpoint, percent)
);
create index on meterd.alert_marks (meterd.date_of(period_start));

create table meterd.alerts (
  id         uuid primary key,
  due        timestamptz not null,
  attempts   integer not null,
  body       json not null,
  sender     bigint,
  sent_until timestamptz
);
create index on meterd.alerts (due);

create table meterd.audit (position bigint primary key, entry json not null);

create table meterd.erasures (user_id text collate "C" primary key, heir text collate "C" not null);

create function meterd.ulid(id uuid) returns text language sql immutable strict parallel safe
  return (select string_agg(substr('0123456789ABCDEFGHJKMNPQRSTVWXYZ', substring(bits from place for 5)::bit(5)::integer + 1, 1), '' order by place)
    from (select b'00' || ('x' || replace(id::text, '-', ''))::bit(128)) as padded (bits), generate_series(1, 126, 5) as place);

create view meterd.usage_events as
select meterd.ulid(id) as event_id, user_id, pool as parent, meterd.date_of(day) as date, endpoint, quantity,
  coalesce(quantities, '{}') as quantities, idempotency_key, meterd.ulid(key_id) as key_id, occurred_at,
  timestamptz 'epoch' + (position >> 16) * interval '1 millisecond' as recorded_at,
  voided_at is not null as void, void_reason, voided_at
from meterd.events;
comment on view meterd.usage_events is 'One row for each event that is still kept, void ones included.';

create view meterd.daily_usage as
select user_id, meterd.date_of(day) as date, endpoint, used.key as meter, used.value::bigint as quantity,
  coalesce((credited -> used.key)::bigint, 0) as credited, book <> 2 as is_own, book <> 1 as is_billed,
  day <= (select closed_through from meterd.ledger) as final
from meterd.counters,
  jsonb_each(jsonb_build_object('units', quantity, 'calls', count) || coalesce(quantities, '{}')) as used
where used.value::bigint <> 0;
comment on view meterd.daily_usage is 'Totals by user, day, endpoint and meter. Keep the rows with is_own, or those with is_billed, to count each event once.';
