CREATE OR REPLACE FUNCTION "grant_cache_f81bd7096792"() RETURNS trigger LANGUAGE plpgsql AS $body$
DECLARE
  channel text := 'format_1';
  topic text := 'grants';
  items text[];
  widen boolean := false;
  opening text := '{"v":1,"kind":"forget","topic":' || to_json(topic) || ',"matches":[';
  item text;
  payload text;
  payloads text[] := '{}';
BEGIN
  IF TG_OP = 'TRUNCATE' THEN
    widen := true;
  ELSIF TG_LEVEL = 'ROW' THEN
    IF TG_OP <> 'INSERT' THEN items := items || json_build_object('accountId', left(OLD."account_id"::text, 7999), 'tenantId', left(OLD."tenant_id"::text, 7999))::text; END IF;
    IF TG_OP <> 'DELETE' THEN items := items || json_build_object('accountId', left(NEW."account_id"::text, 7999), 'tenantId', left(NEW."tenant_id"::text, 7999))::text; END IF;
    item := coalesce(nullif(current_setting('grant_cache.rows_seen', true), ''), '0');
    widen := set_config('grant_cache.rows_seen', (item::int + 1)::text, true)::int > 1000;
  ELSIF TG_OP = 'INSERT' THEN
    SELECT array_agg(DISTINCT encoded), count(*) > 10000 INTO items, widen
    FROM (SELECT json_build_object('accountId', left(r."account_id"::text, 7999), 'tenantId', left(r."tenant_id"::text, 7999))::text FROM new_rows AS r LIMIT 10001) AS changed (encoded);
  ELSIF TG_OP = 'DELETE' THEN
    SELECT array_agg(DISTINCT encoded), count(*) > 10000 INTO items, widen
    FROM (SELECT json_build_object('accountId', left(r."account_id"::text, 7999), 'tenantId', left(r."tenant_id"::text, 7999))::text FROM old_rows AS r LIMIT 10001) AS changed (encoded);
  ELSE
    SELECT array_agg(DISTINCT encoded), count(*) > 10000 INTO items, widen
    FROM (SELECT json_build_object('accountId', left(r."account_id"::text, 7999), 'tenantId', left(r."tenant_id"::text, 7999))::text FROM old_rows AS r UNION ALL SELECT json_build_object('accountId', left(r."account_id"::text, 7999), 'tenantId', left(r."tenant_id"::text, 7999))::text FROM new_rows AS r LIMIT 10001) AS changed (encoded);
  END IF;
  widen := widen OR cardinality(items) > 1000;
  FOREACH item IN ARRAY coalesce(items, '{}') LOOP
    widen := widen OR octet_length(opening) + octet_length(item) + 2 > 7999;
    EXIT WHEN widen;
    IF octet_length(payload) + octet_length(item) + 3 > 7999 THEN
      payloads := payloads || (payload || ']}');
      payload := NULL;
    END IF;
    payload := coalesce(payload || ',', opening) || item;
  END LOOP;
  IF widen THEN
    payloads := ARRAY['{"v":1,"kind":"clear","topic":' || to_json(topic) || '}'];
  ELSIF payload IS NOT NULL THEN
    payloads := payloads || (payload || ']}');
  END IF;
  FOREACH payload IN ARRAY payloads LOOP
    PERFORM pg_notify(channel, payload), set_config('grant_cache.withdrew', CASE WHEN left(current_setting('grant_cache.withdrew', true), 1) = '#' THEN current_setting('grant_cache.withdrew', true) || chr(10) || payload ELSE 'on' END, true);
  END LOOP;
  RETURN NULL;
END
$body$;

COMMENT ON FUNCTION "grant_cache_f81bd7096792"() IS '{"v":1,"topic":"grants","channel":"format_1","match":{"tenantId":"tenant_id","accountId":"account_id"}}';

DO $body$
DECLARE
  root regclass := '"memberships"';
  partitioned boolean := (SELECT relkind = 'p' FROM pg_class WHERE oid = root);
  action text := 'EXECUTE FUNCTION "grant_cache_f81bd7096792"()';
  member record;
  kind record;
BEGIN
  PERFORM r."account_id", r."tenant_id" FROM "memberships" AS r LIMIT 0;
  IF EXISTS (
    SELECT FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = root AND attname IN ('account_id', 'tenant_id') AND typcategory IN ('A', 'C')
  ) THEN
    RAISE EXCEPTION 'A matched column of % holds several values, so it would match nothing. Match a column of one id.', root;
  END IF;
  IF partitioned THEN
    EXECUTE format('CREATE OR REPLACE TRIGGER grant_cache_f81bd7096792_row AFTER INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW %s', root, action);
    EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER grant_cache_f81bd7096792_row', root);
  END IF;
  FOR member IN
    WITH RECURSIVE family (id) AS (SELECT root::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = id)
    SELECT id::regclass, relkind FROM family JOIN pg_class ON oid = id WHERE relkind <> 'f'
  LOOP
    FOR kind IN SELECT * FROM (VALUES
      ('insert', 'REFERENCING NEW TABLE AS new_rows'),
      ('update', 'REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows'),
      ('delete', 'REFERENCING OLD TABLE AS old_rows'),
      ('truncate', '')
    ) AS kinds (event, tables) LOOP
      EXECUTE format('CREATE OR REPLACE TRIGGER grant_cache_f81bd7096792_%s AFTER %1$s ON %s %s FOR EACH STATEMENT %s', kind.event, member.id, kind.tables, action);
      EXECUTE format('ALTER TABLE ONLY %s ENABLE ALWAYS TRIGGER grant_cache_f81bd7096792_%s', member.id, kind.event);
    END LOOP;
    IF partitioned AND member.relkind = 'r' THEN
      EXECUTE format('ALTER TABLE %s DISABLE TRIGGER grant_cache_f81bd7096792_row', member.id);
    END IF;
  END LOOP;
END
$body$;
